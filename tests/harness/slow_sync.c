/*
 * An LD_PRELOAD library that simulates slow storage.
 *
 * Each sync appends the caller's PID to the file $SYNC_LOG_FILE, and sleeps for the number of microseconds in the file
 * $SYNC_DELAY_FILE. It does not reach the real disk, whose latency would add to the delay: killing a process loses no
 * completed write.
 */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int open_from_environment(const char *variable, int flags)
{
    const char *path = getenv(variable);
    return path ? open(path, flags | O_CLOEXEC, 0644) : -1;
}

static void log_sync(void)
{
    int file = open_from_environment("SYNC_LOG_FILE", O_WRONLY | O_APPEND | O_CREAT);
    if (file >= 0) {
        dprintf(file, "%d\n", getpid());
        close(file);
    }
}

static long read_delay_microseconds(void)
{
    char text[32] = "";
    int file = open_from_environment("SYNC_DELAY_FILE", O_RDONLY);
    if (file < 0)
        return 0;
    ssize_t length = read(file, text, sizeof text - 1);
    close(file);
    return length > 0 ? atol(text) : 0;
}

static int simulate_sync(int file)
{
    if (fcntl(file, F_GETFD) < 0)
        return -1;
    log_sync();
    long delay = read_delay_microseconds();
    struct timespec remaining = {delay / 1000000, delay % 1000000 * 1000};
    /* A raw system call bypasses libfaketime. Like a real sync, the wait continues after a signal. */
    while (delay > 0 && syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &remaining, &remaining) < 0 && errno == EINTR)
        continue;
    return 0;
}

int fsync(int file) { return simulate_sync(file); }
int fdatasync(int file) { return simulate_sync(file); }
int syncfs(int file) { return simulate_sync(file); }
