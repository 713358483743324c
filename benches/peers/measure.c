// Runs a command, and writes its wall seconds and peak resident KiB to a file.
// A process inherits its parent's peak, so the parent has to be as small as this one.
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + 1e-9 * t.tv_nsec;
}

int main(int count, char **arguments) {
    struct rusage usage;
    int status;
    if (count < 3) return 2;
    double start = now();
    pid_t child = fork();
    if (child == 0) {
        execvp(arguments[2], arguments + 2);
        _exit(127);
    }
    if (child < 0 || wait4(child, &status, 0, &usage) < 0) return 1;
    double seconds = now() - start;
    FILE *out = fopen(arguments[1], "w");
    if (!out || fprintf(out, "%f %ld\n", seconds, usage.ru_maxrss) < 0 || fclose(out)) return 1;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}
