/* The task whose start and end are timed. It appends its pid and the monotonic clock to a file when it starts,
   and again at SIGUSR1, just before it exits. In C, so that its own cost does not hide the managers'. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    return clock.tv_sec + clock.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    double started = now();
    sigset_t wanted;
    int number;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    sigprocmask(SIG_BLOCK, &wanted, NULL);
    int file = open(argv[argc - 1], O_WRONLY | O_APPEND);
    dprintf(file, "%d %.9f\n", getpid(), started);
    sigwait(&wanted, &number);
    dprintf(file, "%d %.9f\n", getpid(), now());
    _exit(0);
}
