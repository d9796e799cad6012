/* Running a command as if the shell had, with a temporary folder. Neither outlives the launcher.
 *
 *   launcher -> keeper -> command
 *
 * A process that is killed cannot clean up. So the launcher forks a keeper, which makes the folder, starts the command
 * and adopts its orphans. If either of the two dies, the other kills the job and removes the folder.
 *
 * The command stays in the launcher's process group, so a terminal and job control reach it as they would without us.
 * The keeper moves to a session of its own, so a SIGKILL for that group spares it. */
#ifndef RD_CLI_LAUNCH_H
#define RD_CLI_LAUNCH_H

#include <limits.h>
#include <signal.h>

struct job {
    char **command;
    const char *temporary; /* The absolute path of the folder in which the job's own is made. */
    /* Or NULL. Once a file of this name is in the job's folder, or the command has ended, all of the job is killed. */
    const char *last_file;
    /* This runs in the keeper, and sets the command's environment. On failure, it prints why and returns false. */
    bool (*prepare)(const char *folder, void *arg);
    /* This runs in the launcher, after a command that has started has ended. */
    void (*conclude)(const char *folder, int wait_status, void *arg);
    void *arg;
};

/* Run a job to its end, and pass signals on to it. Returns the command's wait status. If the command cannot start, this
 * prints why. */
int launch(const struct job *job);
/* Die of the same signal as a command did, or else return its exit status. */
int end_like(int wait_status);

/* keeper.c. The rest is for launch.c alone. */

/* The keeper sends one of these whenever a member changes. */
struct job_state {
    char folder[PATH_MAX]; /* Empty until it is made. */
    bool started, ended;
    int wait_status;
};

/* Be the keeper. `launcher` is a socket whose other end only the launcher holds. */
[[noreturn]] void keep(const struct job *job, int launcher);
/* Whether the launcher passes this signal on to the command. */
bool is_passed_on(int number);
/* Kill every descendant of this process, which must be a subreaper. */
void kill_descendants(void);
void remove_folder(const char *folder);

#endif
