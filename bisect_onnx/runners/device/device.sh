# The device's side of --remote. It needs only a POSIX shell, the tools that BusyBox has, and Linux's /proc.
# A line that calls `changeable`, `hold` or `run` is added to it. What it has to tell goes to standard error.

trap : HUP PIPE

tell() { printf '@onnx-bisect %s %s\n' "$1" "$2" >&2; }

# Each process from $1 downwards, with its resident pages. The first $2 generations are ours, and count as none.
family() {
    cat /proc/[0-9]*/stat 2>/dev/null | awk -v root="$1" -v ours="$2" '
        { pid = $1; sub(/.*\) /, ""); parent[pid] = $2; pages[pid] = $22 }
        END {
            for (pid in parent) {
                depth = 0
                for (above = pid; above != root && (above in parent) && depth < 1000; above = parent[above]) depth++
                if (above == root) print pid, (depth >= ours ? pages[pid] : 0)
            }
        }'
}

# Ends the processes whose mark starts with $1, also those that have left their family.
sweep() {
    for _ in 1 2 3 4 5; do
        marked=$(grep -ls "ONNX_BISECT_MARK=$1" /proc/[0-9]*/environ | cut -d/ -f3)  # with -F, BusyBox stops at a NUL
        [ -n "$marked" ] || break
        kill -KILL $marked 2>/dev/null
    done
}

stop() { kill -KILL $(family "$1" 0 | cut -d' ' -f1) 2>/dev/null; }

remove() { rm -rf "$1" 2>/dev/null || { chmod -R u+rwx "$1" && rm -rf "$1"; }; }

# Sets $now, in hundredths of a second. A board without a clock of its own may set its date at any time.
clock() {
    read -r now _ </proc/uptime
    now=$((${now%.*} * 100 + 1${now#*.} - 100))
}

# Prints those of the paths that the user may change, each with a NUL. One that does not exist goes by its folder.
changeable() {
    for path; do
        while [ ! -e "$path" ] && [ ! -L "$path" ]; do
            path=${path%/}
            path=${path%/*}/
        done
        if [ -w "$path" ] || { [ ! -e "$path" ] && [ -w "${path%/*}/" ]; }; then printf '%s\0' "$path"; fi
    done
}

field() { sed -n "s/^$1[[:space:]]*[:=][[:space:]]*//p" "$2" 2>/dev/null | head -n 1 | tr -d '"'; }

# Describes the device, and holds a folder for as long as the connection lasts. $1 is the mark of all its runs.
# Further arguments are the marks of earlier connections.
hold() {
    mark=$1 folder=${TMPDIR:-/tmp}/onnx-bisect-$1
    shift
    for earlier; do  # that connection may have broken without the device noticing
        sweep "$earlier"
        remove "${TMPDIR:-/tmp}/onnx-bisect-$earlier"
    done
    mkdir -m 700 "$folder" || exit 1
    tell home "$(cd "$HOME" 2>/dev/null && pwd -P || printf %s "$HOME")"
    tell system "$(field PRETTY_NAME /etc/os-release), $(uname -sr)"
    tell architecture "$(uname -m)"
    tell processor "$(field 'model name' /proc/cpuinfo)"
    tell board "$(field Model /proc/cpuinfo)"
    tell cores "$(nproc 2>/dev/null || grep -c ^processor /proc/cpuinfo)"
    tell free "$(field MemAvailable /proc/meminfo) $(field MemFree /proc/meminfo)"
    tell stdbuf "$(command -v stdbuf)"
    tell folder "$(cd "$folder" && pwd -P)"
    cat >/dev/null
    sweep "$mark"
    remove "$folder"
}

# Runs `start` in the folder $1 with the mark $2, for at most $3 seconds and $4 KB. The end of standard input stops it.
# $5 generations of its processes are ours. The folder stays if $6 is "keep".
run() {
    cd "$1" || exit 1
    ulimit -c 0
    exec 3<&0
    ONNX_BISECT_MARK=$2 sh ./start.sh </dev/null 3<&- &
    job=$!
    { cat <&3; stop $job; } >/dev/null 2>&1 &
    listener=$!
    {
        page=$(($(getconf PAGESIZE || echo 4096) / 1024)) peak=0
        clock
        deadline=$((now + $3 * 100))
        while kill -0 $job; do
            clock
            before=$now
            used=$(family $job "$5" | awk -v page=$page '{ sum += $2 } END { printf "%d", sum * page }')
            [ "$used" -le $peak ] || { peak=$used; echo "$peak" >>peak; }
            [ "$used" -le "$4" ] || { echo memory >limit; stop $job; }
            clock
            [ $now -le $deadline ] || { echo timeout >limit; stop $job; }
            # On a slow board, looking ten times a second would leave the converter little of the processor.
            tenths=$(((now - before) * 4 / 10))
            tenths=$((tenths < 1 ? 1 : tenths > 20 ? 20 : tenths))
            sleep $((tenths / 10)).$((tenths % 10)) || sleep 1
        done
    } >/dev/null 2>&1 &
    watcher=$!
    wait $job 2>/dev/null
    code=$?
    stop $listener
    stop $watcher
    sweep "$2"
    facts=$(tell peak "$(tail -n 1 peak 2>/dev/null)" 2>&1; tell limit "$(cat limit 2>/dev/null)" 2>&1)
    report=$(cat report 2>/dev/null)
    cd / && { [ "$6" = keep ] || remove "$1"; }
    printf '%s\n' "$facts" >&2
    tell report "$report"
    tell code $code
}
