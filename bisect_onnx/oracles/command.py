"""An oracle that is the user's own shell command."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..errors import BadInput, UnusableOracle
from ..runners.job import FILES_TOKEN, FILES_VARIABLE, MODEL_FILE, OUTPUTS_TOKEN, VIEW_VARIABLE, Halves, Job, Warm
from ..runners.runner import Demand
from ..runners.scratch import is_scratch
from ..scrub import Scrubber
from .builds import locate_program
from .keeping import CONVERTED, DYNAMIC, HALF, HELD_OUT, KEEP_FILE, STATIC, Keeping
from .needed import needed_files
from .preload import warm_form
from .preset import ScriptAdvice
from .protocol import FOLDER_VARIABLE, USE_PLACEHOLDER, Oracle, Recipe, Spec, Traits, as_argument
from .recognise import converter_among
from .shell import keys, shared_command, substitute

PLACEHOLDERS = {
    "{model}": (FILES_VARIABLE, f"/{MODEL_FILE}"),
    "{inputs}": (FILES_VARIABLE, "/inputs"),
    "{outputs}": (FILES_VARIABLE, "/outputs"),
    "{converted}": (FILES_VARIABLE, f"/{CONVERTED}"),
    # The command runs in a mirror of the user's folder, whose parent is not the real one.
    "../": (FOLDER_VARIABLE, "/../"),
}
# For `precision`, which runs the converted model by itself.
KEEPING_PLACEHOLDERS = {
    "{keep}": (FILES_VARIABLE, f"/{KEEP_FILE}"),
    "{held_out}": (FILES_VARIABLE, f"/{HELD_OUT}"),
    "{converted}": (FILES_VARIABLE, f"/outputs/{CONVERTED}"),
}
KEEPING_EXAMPLE = "--oracle 'python quantize.py {model} {converted} {inputs} {keep}'"
NAME_VARIABLE = "ONNX_BISECT_MODEL_NAME"
CHECK = Path(__file__).with_name("check_converted.py")
CHECK_VARIABLE = "ONNX_BISECT_CHECK"  # brings that script's text, so that another machine needs no file of ours
CHECK_IMPORTS = ("numpy", "onnx", "onnxruntime")
CHECK_IN_BUNDLE = f'"${{CHECK_PYTHON:-${{PYTHON:-python3}}}}" "${FILES_VARIABLE}/{CHECK.name}"'
PROGRAM = re.compile(r"\s*([\w.+/-]+)\s")
SHELL_WORDS = {"cd", "exec", "export", "set", "ulimit", "if", "for", "while", "case", "eval", "trap", "umask", "unset"}
SHELL_WORDS |= {".", "exit", "command", "until", "source"}
# People write their commands for bash, which a device may lack.
ANY_SHELL = ("sh", "-c", f'export {FOLDER_VARIABLE}="$HOME"; exec "$(command -v bash || echo sh)" -c "$0"')
ANY_PLACE = f': "${{MODEL_PATH:={MODEL_FILE}}}"\n'
IN_PLACE = f""": "${{MODEL_PATH:?Set it to the relative path at which the command opens its model.}}"
cp -RL . "${FILES_VARIABLE}/work" && cd "${FILES_VARIABLE}/work" || exit 125
cp "${FILES_VARIABLE}/model.onnx" "./$MODEL_PATH" || exit 125
for data in "${FILES_VARIABLE}"/*.onnx.data "${FILES_VARIABLE}"/weights-*.bin; do
    [ ! -f "$data" ] || cp "$data" "$(dirname "./$MODEL_PATH")" || exit 125
done
[ ! -f "${FILES_VARIABLE}/model.onnx.data" ] || cp "${FILES_VARIABLE}/model.onnx.data" "./$MODEL_PATH.data" || exit 125
"""
MOST_OWN_BYTES = 16 << 20


def is_command(spec: str) -> bool:
    """One word that is no program is more likely a mistyped preset."""
    return "{model}" in spec or len(spec.split()) > 1 or bool(shutil.which(spec.strip())) or os.path.isfile(spec)


class CommandOracle(Oracle):
    def __init__(
        self,
        command: str,
        preload: Sequence[str],
        model: Path | None,
        elsewhere: bool,
        advice: Sequence[ScriptAdvice],
        compare: bool = False,
        typed: Path | None = None,
        keeps_nodes: bool = False,
    ) -> None:
        """A command without {model} opens `model` by itself. If it runs `elsewhere`, its program need not be here.

        With `typed`, {model} is that path of the user's, and each candidate takes the place of the file there.
        """
        original = None if "{model}" in command and not typed else _opened_model(typed or model, elsewhere)
        self._typed, self._can_be_typed = typed, not (original or elsewhere)
        self._converts, self._compares = "{converted}" in command and not keeps_nodes, compare
        self._saves_outputs = compare and "{outputs}" not in command  # the check does, where the command does not
        if self._converts:
            _check_converting(command, preload if elsewhere else ())
        try:
            self._words = {part for word in shlex.split(command) for part in (word, word.rpartition("=")[2])}
        except ValueError as error:
            raise BadInput(f"The oracle is not a whole shell command: {error}.", "Check its quotes.") from None
        if keeps_nodes:
            _check_keeping(command)
        elif "{keep}" in self._words:
            raise BadInput("{keep} is for onnx-bisect precision.", "Put /dev/null in its place, to keep no node.")
        self._program = found[1] if (found := PROGRAM.match(command + " ")) and found[1] not in SHELL_WORDS else ""
        if self._program and not elsewhere:
            _check_program(self._program)
        folder, variables = Path.cwd(), PLACEHOLDERS | (KEEPING_PLACEHOLDERS if keeps_nodes else {})
        if original:  # its view has the folders above too
            del variables["../"]
            variables[str(original)] = (VIEW_VARIABLE, str(original))

        self.label, self._folder, self._advice = command, folder, advice
        self.traits = Traits(
            writes_outputs="{outputs}" in command or self._converts, parallel="in a sandbox", minds_name=not original
        )
        self.spec = Spec(command=command, in_place_of=str(original) if original and not typed else None)
        named = (shutil.which(word) or word for word in sorted(self._words))
        self.files = tuple(Path(path).absolute() for path in named if os.path.isfile(path))
        self._variables, self._preload, self._elsewhere = variables, preload, elsewhere
        self._shell = ANY_SHELL if elsewhere else (shutil.which("bash") or "/bin/sh", "-c")
        env = {} if elsewhere else {FOLDER_VARIABLE: str(folder)}
        env |= {CHECK_VARIABLE: CHECK.read_text()} if self._converts else {}
        self.template = Job((), env=env, mirror=folder, in_place_of=original)
        self.template = self.job(None)

    def job(self, model: object, name: str = MODEL_FILE) -> Job:
        path, variables, env = "{model}", dict(self._variables), self.template.env
        # A variable brings the path or the name, so that it never becomes shell code.
        given = name
        if self._typed:
            given = as_argument(str(self.template.in_place_of if self._typed.is_absolute() else self._typed))
            path, env = "{model}{\1}" if self._typed.is_absolute() else "{\1}", {**env, NAME_VARIABLE: given}
            variables |= {"{model}": (VIEW_VARIABLE, ""), "{\1}": (NAME_VARIABLE, "")}
        elif name != MODEL_FILE:
            path, env = "{model}{\1}", {**env, NAME_VARIABLE: name}
            variables |= {"{model}": (FILES_VARIABLE, "/"), "{\1}": (NAME_VARIABLE, "")}
        values = {FILES_VARIABLE: FILES_TOKEN, FOLDER_VARIABLE: str(self._folder), NAME_VARIABLE: given}
        values[VIEW_VARIABLE] = f"{FILES_TOKEN}/../work"

        def expand(word: str) -> str:
            return re.sub(keys(variables), lambda key: values[variables[key[0]][0]] + variables[key[0]][1], word)

        def argv(command: str) -> tuple[str, ...]:
            return (*self._shell, substitute(command.replace("{model}", path), variables))

        warm = warm_form(self.label.replace("{model}", path), self._preload, expand) if self._preload else None
        if not self._converts:
            return replace(self.template, argv=argv(self.label), env=env, warm=warm)
        python = f'"$(command -v {shlex.quote(sys.executable)} || echo python3)"'  # another machine may not have ours
        whole = self._checked(self.label, f'{python} -c "${CHECK_VARIABLE}"')
        paths = [f"{FILES_TOKEN}/{file}" for file in (name, CONVERTED, "inputs")]
        paths += [OUTPUTS_TOKEN] if self._saves_outputs else []
        check = Warm((sys.executable,), ("-c", env[CHECK_VARIABLE], *paths), CHECK_IMPORTS)
        halves = None if self._elsewhere else Halves(argv(f"(\n{self.label}\n) && :"), check)
        return replace(self.template, argv=argv(whole), env=env, warm=warm, halves=halves)

    def as_typed(self, path: Path) -> Oracle | None:
        if not self._can_be_typed or is_scratch(path):
            return None
        return CommandOracle(self.label, self._preload, None, False, self._advice, self._compares, path)

    def _checked(self, command: str, check: str) -> str:
        """The command, and then the check of the model that it wrote."""
        outputs = " {outputs}" if self._saves_outputs else ""
        return f"(\n{command}\n) && {check} {{model}} {{converted}} {{inputs}}{outputs}"

    def tool(self, read: Sequence[Path], blamed: Sequence[str]) -> str:
        return converter_among(read, blamed, ["onnxruntime"] if self._converts else []) or self.name

    def needs_inputs(self, model: object) -> bool:
        return "{inputs}" in self.label or self._converts

    def keeping(self) -> Keeping:
        runs_one = "{converted}" not in self.label and "{held_out}" not in self.label
        return Keeping([STATIC, DYNAMIC, HALF], "{inputs}" in self.label, runs_one_sample=runs_one)

    def describe(self) -> dict[str, str]:
        return {"Converter": "see the command"}

    def assumptions(self, log_end: Sequence[str]) -> list[str]:
        opens = [f"It was taken to open {self.spec.in_place_of} by itself. {USE_PLACEHOLDER}"]
        passed = ["The command exited with 0, which is taken to mean that the converter coped.", *log_end]
        return passed + (opens if self.spec.in_place_of else [])

    def better_oracle(self, logs: Sequence[str]) -> str | None:
        return next(filter(None, (advise(self.files, logs) for advise in self._advice)), None)

    def demand(self) -> Demand:
        """Files in the current folder that the command names go with it. They are no program to compare."""
        near = {os.path.normpath(word) for word in self._words if os.path.isfile(word) and not os.path.isabs(word)}
        own = {n: Path(n).read_bytes() for n in near if not n.startswith("..") and os.path.getsize(n) <= MOST_OWN_BYTES}
        program = "" if "/" in self._program and os.path.normpath(self._program) in own else self._program
        return Demand(
            partial(locate_program, program, self.template.warm.python[:1] if self.template.warm else ()), own
        )

    def portable(self, model: object, read: Sequence[Path], scrub: Scrubber) -> Recipe:
        """Each private thing in the command gives way to a variable. With those set, it does what it did."""
        command, folder, original = self.label, self._folder, self.template.in_place_of
        env = {"MODEL_PATH": os.path.relpath(original, folder)} if original else {}
        prelude, placeholders = IN_PLACE if original else "", PLACEHOLDERS
        if self._typed:  # the reader's own choice of a path will do
            prelude, placeholders = ANY_PLACE + IN_PLACE, PLACEHOLDERS | {"{model}": ("MODEL_PATH", "")}
        if original and not self._typed:
            paths = str(original), os.path.relpath(original, folder)
            command = substitute(command, dict.fromkeys(paths, ("MODEL_PATH", "")))
        for word in filter(shutil.which, re.findall(r"/[\w./+-]*/bin/python[\d.]*(?![\w/])", command)):
            command, env["PYTHON"] = substitute(command, {word: ("PYTHON:-python3", "")}), word
        places = {f"{folder}/": (FOLDER_VARIABLE, "/")} if folder.name else {}
        command, variables = shared_command(substitute(command, places), scrub, PLACEHOLDERS)
        own = [path for path in needed_files(read) if path != original]
        needs = "the converter" + (", and to be started where the files that report.md lists are" if own else "")
        if variables:
            needs += f". Private parts of the command are taken from {', '.join(f'${name}' for name in variables)}"
        run, files = command, {}
        if self._converts:
            run, files = self._checked(command, CHECK_IN_BUNDLE), {CHECK.name: CHECK.read_bytes()}
            needs += ". Its result is checked with onnx and onnxruntime, in python3 or in $CHECK_PYTHON"
            env["CHECK_PYTHON"] = sys.executable
        return Recipe(
            Spec(command=command),
            run=prelude + substitute(run, placeholders),
            files=files,
            needs=needs,
            env=env,
            own_files=[
                scrub(str(p.relative_to(folder) if p.is_relative_to(folder) and folder.name else p)) for p in own
            ],
        )


def _check_converting(command: str, preload_elsewhere: Sequence[str]) -> None:
    if "{model}" not in command:
        raise BadInput("{converted} needs {model} too.", "Write both, as in: --oracle 'onnxslim {model} {converted}'")
    if preload_elsewhere:
        raise BadInput("--preload does not work with {converted} on another machine.", "Leave it out.")


def _check_keeping(command: str) -> None:
    if "{keep}" not in command:
        raise BadInput(
            "The command lacks {keep}, so it cannot be told which nodes to keep in float.",
            f"That is a text file with a node's name on each line. Use it as in: {KEEPING_EXAMPLE}",
        )
    if "{converted}" not in command and not ("{outputs}" in command and re.search("{inputs}|{held_out}", command)):
        raise BadInput(
            "The command gives no results whose error could be measured.",
            f"Let it write the quantized ONNX model to {{converted}}, as in: {KEEPING_EXAMPLE}",
            "Or let it run each .npz file in {held_out}, and save the results under the same name in {outputs}.",
        )


def _check_program(program: str) -> None:
    if shutil.which(program):
        return
    if os.path.isfile(program):
        path = program if "/" in program else f"./{program}"
        raise UnusableOracle(f"{program} cannot be run as it is.", f"Use {path}, after: chmod +x {path}")
    raise UnusableOracle(f"The command {program} was not found.", "Install it, or give its full path.")


def _opened_model(model: Path | None, elsewhere: bool) -> Path:
    if model is None or elsewhere:
        reason = "it runs on another machine" if elsewhere else "there is no one file of yours that it would open"
        raise BadInput(f"The command lacks {{model}}, and {reason}.", USE_PLACEHOLDER)
    return model.parent.resolve() / model.name
