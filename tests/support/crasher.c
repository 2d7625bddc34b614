/* A stand-in for a converter, for machines on which Python is slow. Usage: crasher MODEL OPERATOR=HABIT...
 *
 * It does the habit of each operator that the model has. Each pair of crashes ends in one function, so only the
 * callers tell them apart. The functions have the different prologues that an unwinder meets. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))

static char model[1 << 16];
static volatile int sink;
static int *volatile nowhere;
static int (*volatile nothing)(void);

FRAME static int store(int value) { return *nowhere = value; }
FRAME static void give_up(int really) { if (really) abort(); }
FRAME static void fill(volatile char *room, int size) { while (size--) room[size] = 1; }
FRAME static double scaled(double value) { return value * sink; }

FRAME static void large_frame(void) { char room[5000]; fill(room, sizeof room); sink = store(room[7]); }
FRAME static void sized_frame(int size) { char room[size]; fill(room, size); sink = store(room[0]); }
FRAME static void with_doubles(double a) { double b = scaled(a), c = scaled(b); give_up(1); sink = a * b + c; }
FRAME static void with_dots(int count, ...) {
    va_list rest;
    va_start(rest, count);
    give_up(va_arg(rest, int));
    va_end(rest);
    sink = count;
}
FRAME static void in_library(void) { sink = strlen((char *)nowhere); }
FRAME static void bad_pointer(void) { sink = nothing(); }
FRAME static int recurse(int depth) { char room[200]; fill(room, 1); return sink = sink < 0 ? 0 : recurse(depth + 1); }
static void report(int number) { _exit(number); }

FRAME static void behave(const char *habit, int size) {
    if (!strcmp(habit, "large_frame")) large_frame();
    if (!strcmp(habit, "sized_frame")) sized_frame(size);
    if (!strcmp(habit, "with_doubles")) with_doubles(size);
    if (!strcmp(habit, "with_dots")) with_dots(1, 1);
    if (!strcmp(habit, "in_library")) in_library();
    if (!strcmp(habit, "bad_pointer")) bad_pointer();
    if (!strcmp(habit, "recurse")) recurse(0);
    if (!strcmp(habit, "handled")) {
        sigaction(SIGSEGV, &(struct sigaction){.sa_handler = report, .sa_flags = SA_NODEFER}, NULL);
        large_frame();
    }
    if (!strcmp(habit, "socket")) exit(socket(AF_INET, SOCK_STREAM, 0) < 0);
    while (!strcmp(habit, "grow")) memset((void *)(nowhere = malloc(8 << 20)), 1, 8 << 20);
    if (!strcmp(habit, "linger") && fork() == 0 && setsid()) sleep(600);
    if (!strcmp(habit, "hang")) sleep(600);
    sink = 0;
}

int main(int count, char **words) {
    FILE *file = fopen(words[1], "rb");
    int size = fread(model, 1, sizeof model, file);
    for (int index = 2; index < count; index++) {
        char *habit = strchr(words[index], '=');
        if (memmem(model, size, words[index], habit - words[index])) behave(habit + 1, size + 1);
    }
    return sink;
}
