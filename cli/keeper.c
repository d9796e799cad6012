/* The keeper, which launch.h describes. It has one thread, and blocks every signal. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli.h"
#include "launch.h"

#define EXIT_CANNOT_EXECUTE 126 /* These two are the shell's. */
#define EXIT_NOT_FOUND 127
#define LAST_FILE_PERIOD_MS 50
#define PID_LIMIT (1 << 22) /* Linux has no higher pid_max. */

struct keeper {
    int launcher, signals;
    sigset_t launchers_mask;
    sigset_t passed;                     /* The signals that the command has been sent. */
    char last_file[PATH_MAX + NAME_MAX]; /* Empty unless the keeper is waiting for one. */
    pid_t command;                       /* 0 while there is none. */
    struct job_state state;
};

bool is_passed_on(int number)
{
    static const int others[] = {
        SIGKILL, SIGSTOP,                                              /* These cannot be caught. */
        SIGCHLD, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH, /* These end no process. */
        SIGSEGV, SIGBUS,  SIGILL,  SIGFPE,                             /* A handler cannot return from these. */
    };
    for (size_t i = 0; i < sizeof(others) / sizeof(others[0]); i++)
        if (number == others[i])
            return false;
    return true;
}

/* Returns how many children took the signal. Only this process can reap them, so no id can pass to a stranger
 * meanwhile. Unless it is NULL, `signalled` marks children by id, and those are left out. */
static size_t signal_children(int number, bool *signalled)
{
    DIR *processes = opendir("/proc");
    if (!processes)
        return 0;
    size_t count = 0;
    for (const struct dirent *entry = readdir(processes); entry; entry = readdir(processes)) {
        long id = strtol(entry->d_name, NULL, 10);
        siginfo_t info;
        bool is_child = id > 0 && id < PID_LIMIT && waitid(P_PID, (id_t)id, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
        if (!is_child || (signalled && signalled[id]))
            continue;
        if (signalled)
            signalled[id] = true;
        if (kill((pid_t)id, number) == 0)
            count++;
    }
    closedir(processes);
    return count;
}

/* Each child that dies leaves its own children to this process. */
void kill_descendants(void)
{
    while (signal_children(SIGKILL, NULL) > 0) {
        wait(NULL);
        while (waitpid(-1, NULL, WNOHANG) > 0)
            continue;
    }
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    remove(path);
    return 0;
}

void remove_folder(const char *folder)
{
    if (*folder)
        nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

static void report(const struct keeper *keeper)
{
    send(keeper->launcher, &keeper->state, sizeof(keeper->state), MSG_NOSIGNAL);
}

static bool make_folder(struct keeper *keeper, const char *parent)
{
    char *folder = keeper->state.folder;
    errno = ENAMETOOLONG;
    if (snprintf(folder, PATH_MAX, "%s/ringdump-run-XXXXXX", parent) >= PATH_MAX || !mkdtemp(folder)) {
        *folder = '\0';
        return print_failure("create a folder in", parent);
    }
    report(keeper);
    return true;
}

/* This writes its errno to `failures` if it cannot become the command. */
[[noreturn]] static void become_command(const struct keeper *keeper, pid_t keeper_id, char **command, int failures)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* The launcher and the keeper may be killed together. */
    if (getppid() != keeper_id)
        _exit(EXIT_TROUBLE);
    sigprocmask(SIG_SETMASK, &keeper->launchers_mask, NULL);
    execvp(command[0], command);
    int failure = errno;
    _exit(write(failures, &failure, sizeof(failure)) < 0 ? EXIT_TROUBLE : EXIT_CANNOT_EXECUTE);
}

/* Returns 0 or an errno. */
static int start_command(struct keeper *keeper, char **command)
{
    int failures[2];
    if (pipe2(failures, O_CLOEXEC) < 0)
        return errno;
    pid_t keeper_id = getpid();
    pid_t id = fork();
    if (id == 0)
        become_command(keeper, keeper_id, command, failures[1]);
    int failure = id < 0 ? errno : 0;
    setsid();
    close(failures[1]);
    if (id > 0 && read(failures[0], &failure, sizeof(failure)) > 0)
        waitpid(id, NULL, 0);
    close(failures[0]);
    if (!failure)
        keeper->command = id;
    return failure;
}

[[noreturn]] static void outlive_launcher(const struct keeper *keeper)
{
    if (keeper->command)
        kill(keeper->command, SIGKILL); /* This needs no /proc. */
    kill_descendants();
    remove_folder(keeper->state.folder);
    _exit(EXIT_CLEAN);
}

/* Returns 0 once the job's last file is there. This does not return once the launcher is dead. */
static int next_signal(const struct keeper *keeper)
{
    for (;;) {
        struct pollfd sources[] = {{.fd = keeper->launcher}, {.fd = keeper->signals, .events = POLLIN}};
        struct signalfd_siginfo info;
        if (*keeper->last_file && access(keeper->last_file, F_OK) == 0)
            return 0;
        if (poll(sources, 2, *keeper->last_file ? LAST_FILE_PERIOD_MS : -1) < 0)
            continue;
        if (sources[0].revents)
            outlive_launcher(keeper);
        if (read(keeper->signals, &info, sizeof(info)) > 0)
            return (int)info.ssi_signo;
    }
}

/* Returns whether any child is left. */
static bool reap(struct keeper *keeper)
{
    for (;;) {
        int status;
        pid_t id = waitpid(-1, &status, WNOHANG);
        if (id <= 0)
            return id == 0;
        if (id == keeper->command) {
            keeper->state.wait_status = status;
            keeper->command = 0;
        }
    }
}

static void await_command(struct keeper *keeper)
{
    while (keeper->command) {
        int number = next_signal(keeper);
        if (!number)
            return;
        if (is_passed_on(number)) {
            sigaddset(&keeper->passed, number);
            kill(keeper->command, number);
        }
        reap(keeper);
    }
}

/* A shell that dies of a signal leaves its programs running. Ask each orphan once to end, and give it all the time that
 * it takes, since it may be saving a checkpoint. Whoever will not wait can kill the launcher. */
static void end_orphans(struct keeper *keeper, int cause)
{
    int request = cause == SIGHUP ? SIGHUP : SIGTERM; /* What runs under nohup must survive a hangup. */
    bool *asked = calloc(PID_LIMIT, sizeof(*asked));
    while (reap(keeper)) {
        signal_children(request, asked);
        int number = next_signal(keeper);
        if (is_passed_on(number))
            signal_children(number, NULL);
    }
    free(asked);
}

/* The job has done what it was started for, and has nothing to save. */
static void end_job(struct keeper *keeper)
{
    *keeper->last_file = '\0';
    if (keeper->command)
        kill(keeper->command, SIGKILL); /* This needs no /proc. */
    keeper->command = 0;
    kill_descendants();
}

static void run_command(struct keeper *keeper, const struct job *job)
{
    char **command = job->command;
    int failure = start_command(keeper, command);
    if (failure) {
        errno = failure;
        print_failure("run", command[0]);
        keeper->state.wait_status = W_EXITCODE(failure == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE, 0);
        return;
    }
    keeper->state.started = true;
    report(keeper);
    if (job->last_file)
        snprintf(keeper->last_file, sizeof(keeper->last_file), "%s/%s", keeper->state.folder, job->last_file);
    await_command(keeper);
    int status = keeper->state.wait_status;
    if (job->last_file)
        end_job(keeper);
    else if (WIFSIGNALED(status) && sigismember(&keeper->passed, WTERMSIG(status)))
        end_orphans(keeper, WTERMSIG(status));
}

[[noreturn]] void keep(const struct job *job, int launcher)
{
    struct keeper keeper = {.launcher = launcher, .state.wait_status = W_EXITCODE(EXIT_TROUBLE, 0)};
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &keeper.launchers_mask);
    sigemptyset(&keeper.passed);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_NAME, "rd-keeper"); /* So `killall -9 ringdump` leaves it to clean up. */
    keeper.signals = signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK);
    if (keeper.signals < 0)
        print_failure("wait for", "signals");
    else if (make_folder(&keeper, job->temporary) && job->prepare(keeper.state.folder, job->arg))
        run_command(&keeper, job);
    keeper.state.ended = true;
    report(&keeper);
    for (;;) /* The launcher still reads the folder. It kills this process once it has removed that. */
        next_signal(&keeper);
}
