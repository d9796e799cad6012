/* Run a program as if the shell had: it gets this process's signals, and this process ends as it did. */
#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli.h"

#define EXIT_CANNOT_EXECUTE 126 /* These three are the shell's. */
#define EXIT_NOT_FOUND 127
#define EXIT_SIGNAL_BASE 128

static const int passed_signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM};
#define PASSED_SIGNAL_COUNT (sizeof(passed_signals) / sizeof(passed_signals[0]))

static volatile sig_atomic_t child;        /* 0 while there is none. */
static volatile sig_atomic_t early_signal; /* One that came before the child's id was known. */

static void pass_on(int number, siginfo_t *info, void *context)
{
    int saved_errno = errno;
    /* A terminal sends Ctrl-C and Ctrl-\ to the whole process group, so the child has them already. */
    bool from_keyboard = info->si_code == SI_KERNEL && (number == SIGINT || number == SIGQUIT);
    if (!child)
        early_signal = number;
    else if (!from_keyboard)
        kill(child, number);
    errno = saved_errno;
}

static void catch_signals(struct sigaction *earlier)
{
    const struct sigaction action = {.sa_sigaction = pass_on, .sa_flags = SA_SIGINFO | SA_RESTART};
    for (size_t i = 0; i < PASSED_SIGNAL_COUNT; i++) {
        sigaction(passed_signals[i], NULL, &earlier[i]);
        if (earlier[i].sa_handler != SIG_IGN) /* What nohup ignores, the child ignores too. */
            sigaction(passed_signals[i], &action, NULL);
    }
    signal(SIGCHLD, SIG_DFL); /* If it were ignored, the child's status would be thrown away. */
}

struct ending launch(char **command)
{
    struct sigaction earlier[PASSED_SIGNAL_COUNT];
    catch_signals(earlier);
    pid_t id;
    int status = 0;
    int failure = posix_spawnp(&id, command[0], NULL, NULL, command, environ);
    if (!failure) {
        child = id;
        if (early_signal)
            kill(id, early_signal);
        while (waitpid(id, &status, 0) < 0 && errno == EINTR)
            continue;
        child = 0;
    }
    for (size_t i = 0; i < PASSED_SIGNAL_COUNT; i++)
        sigaction(passed_signals[i], &earlier[i], NULL);
    if (failure) {
        print_error(textf("run %.200s: %s", command[0], strerror(failure)).text);
        return (struct ending){.status = failure == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE};
    }
    if (WIFSIGNALED(status))
        return (struct ending){
            .started = true, .signal = WTERMSIG(status), .status = EXIT_SIGNAL_BASE + WTERMSIG(status)};
    return (struct ending){.started = true, .status = WEXITSTATUS(status)};
}

int end_like(struct ending ending)
{
    if (ending.signal) {
        fflush(stdout);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0}); /* A core file of ours could replace the child's. */
        signal(ending.signal, SIG_DFL);
        raise(ending.signal);
    }
    return ending.status;
}
