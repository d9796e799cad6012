/* The launcher, which launch.h describes. */
#include "launch.h"

#include <errno.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli.h"

#define EXIT_SIGNAL_BASE 128 /* As in a shell. */

static volatile sig_atomic_t keeper;

static void pass_on(int number, siginfo_t *info, void *context)
{
    int saved_errno = errno;
    /* A terminal sends Ctrl-C and Ctrl-\ to the whole process group, so the command has them already. */
    bool from_keyboard = info->si_code == SI_KERNEL && (number == SIGINT || number == SIGQUIT);
    if (!from_keyboard)
        kill(keeper, number);
    errno = saved_errno;
}

static void catch_signals(struct sigaction earlier[NSIG])
{
    const struct sigaction action = {.sa_sigaction = pass_on, .sa_flags = SA_SIGINFO | SA_RESTART};
    for (int number = 1; number < NSIG; number++) {
        if (!is_passed_on(number) || sigaction(number, NULL, &earlier[number]) < 0)
            continue;
        if (earlier[number].sa_handler != SIG_IGN) /* What nohup ignores, the command ignores too. */
            sigaction(number, &action, NULL);
    }
}

/* Pass signals on until the job has ended, or the keeper has died. */
static void follow_job(int from_keeper, struct job_state *state)
{
    struct sigaction earlier[NSIG] = {};
    catch_signals(earlier);
    while (!state->ended) {
        struct job_state message;
        ssize_t nbytes = recv(from_keeper, &message, sizeof(message), 0);
        if (nbytes == (ssize_t)sizeof(message))
            *state = message;
        else if (nbytes == 0 || (nbytes < 0 && errno != EINTR))
            break;
    }
    for (int number = 1; number < NSIG; number++)
        if (is_passed_on(number))
            sigaction(number, &earlier[number], NULL);
}

/* Get ready to adopt the job if the keeper dies. A launcher that a shell has left children of its own does not, since
 * it could not tell the job from those. */
static bool become_subreaper(void)
{
    siginfo_t info;
    bool has_children = waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
    return !has_children && prctl(PR_SET_CHILD_SUBREAPER, 1) == 0;
}

/* Returns its wait status. */
static int end_keeper(void)
{
    int status = 0;
    kill(keeper, SIGKILL);
    while (waitpid(keeper, &status, 0) < 0 && errno == EINTR)
        continue;
    return status;
}

int end_like(int wait_status)
{
    if (!WIFSIGNALED(wait_status))
        return WEXITSTATUS(wait_status);
    int number = WTERMSIG(wait_status);
    fflush(stdout);
    setrlimit(RLIMIT_CORE, &(struct rlimit){}); /* A core file of ours could replace the command's. */
    signal(number, SIG_DFL);
    raise(number);
    return EXIT_SIGNAL_BASE + number;
}

/* Returns the socket on which the keeper reports, or -1. */
static int start_keeper(const struct job *job)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -1;
    keeper = fork();
    if (keeper == 0) {
        close(ends[0]);
        keep(job, ends[1]);
    }
    close(ends[1]);
    if (keeper > 0)
        return ends[0];
    close(ends[0]);
    return -1;
}

int launch(const struct job *job)
{
    signal(SIGCHLD, SIG_DFL); /* If it were ignored, a child's status would be thrown away. */
    bool adopts = become_subreaper();
    int from_keeper = start_keeper(job);
    if (from_keeper < 0) {
        print_failure("start", job->command[0]);
        return W_EXITCODE(EXIT_TROUBLE, 0);
    }
    struct job_state state = {};
    follow_job(from_keeper, &state);
    if (!state.ended) {
        state.wait_status = end_keeper();
        if (adopts)
            kill_descendants();
    }
    if (state.started)
        job->conclude(state.folder, state.wait_status, job->arg);
    remove_folder(state.folder);
    if (state.ended)
        end_keeper();
    close(from_keeper);
    return state.wait_status;
}
