/* The process-wide dumper of ringdump/global.h. One recursive lock guards it all, so that a module's callback can ask
 * for the dumper. A dumper is kept until rd_global_close, since other threads may hold its taps. */
#include "ringdump/global.h"

#include <stdlib.h>
#include <string.h>

#include "dumper/lifetime.h"
#include "dumper/steps.h"
#include "policy/values.h"

#define MAX_MODULES 64
#define MAX_DUMPERS 16
#define PATIENCE_MS 60000

struct module {
    uint32_t id;
    rd_switch_callback enable;
    rd_switch_callback disable;
};

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static _Atomic uint32_t flags;
static _Atomic bool environment_read;

static struct {
    struct rd_error environment_failure;
    struct module modules[MAX_MODULES];
    struct rd_dumper *dumpers[MAX_DUMPERS];
    int dumper_count;
    struct rd_dumper *current;
    struct rd_config *config; /* NULL while dumping is disabled. */
    uint64_t switches;
    char *json;
} state;

/* Exit
 *
 * A runtime may dump, report an exception or disable dumping from an exit handler of its own. So the dumpers are
 * stopped only after every such handler, in a destructor. A handler may also call _exit, so ours flushes first. The
 * dumpers are not freed, since other threads may still be calling. */

static _Atomic bool has_dumpers;
static _Atomic uint32_t dumpers_fork_count;
static uint64_t exit_deadline_ns;
static bool exited;

/* A forked child has none of the writers, and may have the lock taken for good. */
static bool owns_dumpers(void)
{
    return rd_relaxed_load(&has_dumpers) && rd_relaxed_load(&dumpers_fork_count) == rd_relaxed_load(&rd_fork_count);
}

/* All the waits of one exit share PATIENCE_MS. */
static int64_t patience_ms(void)
{
    if (!exit_deadline_ns)
        return PATIENCE_MS;
    uint64_t now_ns = rd_now_ns();
    return now_ns < exit_deadline_ns ? (int64_t)((exit_deadline_ns - now_ns) / RD_MS) : 0;
}

static void flush_at_exit(void)
{
    if (!owns_dumpers())
        return;
    pthread_mutex_lock(&lock);
    exit_deadline_ns = rd_deadline_ns(PATIENCE_MS);
    for (int i = 0; i < state.dumper_count; i++)
        rd_flush(state.dumpers[i], patience_ms(), NULL);
    pthread_mutex_unlock(&lock);
}

/* Of all the destructors that a program can have, this priority runs last. */
[[gnu::destructor(101)]] static void stop_at_exit(void)
{
    if (!owns_dumpers())
        return;
    pthread_mutex_lock(&lock);
    exited = true;
    for (int i = 0; i < state.dumper_count; i++) {
        struct rd_dumper *dumper = state.dumpers[i];
        if (rd_dumper_check(dumper, NULL) == 0 && rd_dumper_stop(dumper, patience_ms(), NULL) == 0) {
            rd_writer_join(dumper->writer);
            rd_rank_folder_unlock(&dumper->folder);
        }
    }
    pthread_mutex_unlock(&lock);
}

static void register_exit_handler(void)
{
    atexit(flush_at_exit);
}

/* Dumpers */

static int add_dumper(const struct rd_config *config, const char *folder, struct rd_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (exited)
        return rd_fail_closed(err);
    if (state.dumper_count == MAX_DUMPERS)
        return rd_fail(err, -EMFILE, "the global dumper serves at most %d folders before rd_global_close", MAX_DUMPERS);
    int rc = rd_open(&state.dumpers[state.dumper_count], folder, config, err);
    if (rc < 0)
        return rc;
    state.dumper_count++;
    rd_relaxed_store(&dumpers_fork_count, rd_relaxed_load(&rd_fork_count));
    rd_relaxed_store(&has_dumpers, true);
    pthread_once(&once, register_exit_handler);
    return 0;
}

static int reconfigure_now(struct rd_dumper *dumper, const struct rd_config *config, struct rd_error *err)
{
    int rc = rd_reconfigure(dumper, config, err);
    if (rc == 0)
        rd_steps_take_config_now(dumper);
    return rc;
}

static void silence(struct rd_dumper *dumper)
{
    if (rd_dumper_check(dumper, NULL) == 0)
        rd_steps_silence(dumper);
}

/* Make the dumper of this folder the current one, and give it the config. */
static int use_dumper(const struct rd_config *config, const char *folder, struct rd_error *err)
{
    int i = 0;
    while (i < state.dumper_count && strcmp(state.dumpers[i]->folder.run_path, folder) != 0)
        i++;
    int rc = i < state.dumper_count ? reconfigure_now(state.dumpers[i], config, err) : add_dumper(config, folder, err);
    if (rc < 0)
        return rc;
    if (state.current != state.dumpers[i])
        silence(state.current);
    state.current = state.dumpers[i];
    return 0;
}

/* Flags, switches and modules */

static uint32_t flags_of(const struct rd_config *config)
{
    const struct rd_acl *acl = &config->acl;
    if (!rd_config_dumps(config))
        return 0;
    if (rd_acl_exception_scene(acl))
        return acl->scene >= RD_SCENE_NORM ? RD_DUMP_EXCEPTION : RD_DUMP_LITE_EXCEPTION;
    return acl->debug ? RD_DUMP_OVERFLOW : RD_DUMP_DATA | RD_DUMP_HOST;
}

static uint64_t switches_of(const struct rd_config *config)
{
    static const uint64_t levels[] = {
        [RD_LEVEL_ALL] = RD_SWITCH_OP | RD_SWITCH_KERNEL,
        [RD_LEVEL_OP] = RD_SWITCH_OP,
        [RD_LEVEL_KERNEL] = RD_SWITCH_KERNEL,
    };
    uint32_t on = flags_of(config);
    if (on & RD_DUMP_EXCEPTION)
        return RD_SWITCH_NORMAL_EXCEPTION;
    if (on & RD_DUMP_LITE_EXCEPTION)
        return RD_SWITCH_BRIEF_EXCEPTION;
    return on ? levels[config->acl.level] : 0;
}

static int tell_module(const struct module *module, bool enable, struct rd_error *err)
{
    rd_switch_callback callback = enable ? module->enable : module->disable;
    if (callback && callback(state.switches, state.json, strlen(state.json)) != 0)
        return rd_fail(err, -ECANCELED, "module %u refused to %s dumping", module->id, enable ? "enable" : "disable");
    return 0;
}

/* A module that refuses does not keep the rest from being told. */
static int tell_modules(bool enable, struct rd_error *err)
{
    int rc = 0;
    for (int i = 0; i < MAX_MODULES && state.json; i++)
        if (tell_module(&state.modules[i], enable, err) < 0)
            rc = -ECANCELED;
    return rc;
}

/* Enabling */

/* One of the two level switches alone stands for a dump_level that the config leaves out. */
static void add_level(struct rd_config *config, uint64_t switches)
{
    json_t *dump = json_object_get(config->document, "dump");
    if (!json_object_size(dump) || json_object_get(dump, "dump_level"))
        return;
    uint64_t level = switches & (RD_SWITCH_OP | RD_SWITCH_KERNEL);
    if (level == RD_SWITCH_OP || level == RD_SWITCH_KERNEL)
        json_object_set_new(dump, "dump_level", json_string(level == RD_SWITCH_OP ? "op" : "kernel"));
}

static int read_config(struct rd_config **merged, uint64_t switches, const char *json, size_t nbytes,
                       struct rd_error *err)
{
    struct rd_config *config;
    int rc = rd_config_create(&config, err);
    if (rc == 0 && json)
        rc = rd_config_parse(config, json, nbytes, err);
    if (rc == 0) {
        add_level(config, switches);
        rc = rd_config_for_dumper(merged, config, err);
    }
    rd_config_destroy(config);
    return rc;
}

static int point_dumpers_at(const struct rd_config *config, struct rd_error *err)
{
    const char *folder = rd_config_folder(config);
    if (!folder && flags_of(config))
        return rd_fail(err, -EINVAL, "the global dumper needs a dump object with a dump_path");
    /* An exception scene alone makes no folder until somebody asks for the dumper. */
    bool can_wait = rd_acl_exception_scene(&config->acl) && !state.current;
    if (folder && !can_wait)
        return use_dumper(config, folder, err);
    silence(state.current);
    return 0;
}

static void replace_config(struct rd_config *config, char *json)
{
    rd_config_destroy(state.config);
    free(state.json);
    state.config = config;
    state.json = json;
}

static int enable(uint64_t switches, const char *json, size_t nbytes, struct rd_error *err)
{
    struct rd_config *config = NULL;
    int rc = read_config(&config, switches, json, nbytes, err);
    if (!config)
        return rd_negative(rc);
    char *text = json ? strndup(json, nbytes) : json_dumps(config->document, 0);
    rc = text ? point_dumpers_at(config, err) : rd_fail_memory(err);
    if (rc < 0) {
        rd_config_destroy(config);
        free(text);
        return rc;
    }
    replace_config(config, text);
    state.switches = switches | switches_of(config);
    rd_relaxed_store(&flags, flags_of(config));
    return tell_modules(true, err);
}

static int enable_scene(uint64_t switches, uint64_t scene, struct rd_error *err)
{
    char json[96];
    int nbytes = snprintf(json, sizeof(json), "{\"dump\": {\"dump_scene\": \"%s\"}}", rd_scene_names[scene]);
    return enable(switches, json, (size_t)nbytes, err);
}

static int read_environment(struct rd_error *err)
{
    const char *file = secure_getenv("RINGDUMP_CONFIG");
    if (file && *file)
        return enable(0, NULL, 0, err);
    const char *name = secure_getenv("ASCEND_DUMP_SCENE");
    if (!name || !*name)
        return 0;
    uint64_t scene;
    json_t *value = json_string(name);
    int rc = rd_value_choice(value, rd_scene_names + RD_SCENE_LITE, "ASCEND_DUMP_SCENE", &scene, err);
    json_decref(value);
    return rc < 0 ? rc : enable_scene(0, RD_SCENE_LITE + scene, err);
}

/* The public calls */

/* Take the lock, and read the environment if this is the first call. */
static void enter(void)
{
    pthread_mutex_lock(&lock);
    if (rd_relaxed_load(&environment_read))
        return;
    read_environment(&state.environment_failure);
    atomic_store_explicit(&environment_read, true, memory_order_release); /* ENVIRONMENT: pairs with rd_global_flags. */
}

static int leave(int rc)
{
    pthread_mutex_unlock(&lock);
    return rc;
}

/* A fault in the environment is returned once, by the first call that can report it. */
static int take_environment_failure(struct rd_error *err)
{
    int rc = state.environment_failure.code ? rd_fail_with(err, &state.environment_failure) : 0;
    state.environment_failure.code = 0;
    return rc;
}

uint32_t rd_global_flags(void)
{
    if (!atomic_load_explicit(&environment_read, memory_order_acquire)) { /* ENVIRONMENT */
        enter();
        leave(0);
    }
    return rd_relaxed_load(&flags);
}

int rd_global_enable(uint64_t switches, const char *json, size_t nbytes, struct rd_error *err)
{
    enter();
    int rc = take_environment_failure(err);
    if (rc < 0)
        return leave(rc);
    nbytes = json ? strnlen(json, nbytes) : 0; /* The size may count the final NUL. */
    if (nbytes)
        rc = enable(switches, json, nbytes, err);
    else if (switches & RD_SWITCH_NORMAL_EXCEPTION)
        rc = enable_scene(switches, RD_SCENE_NORM, err);
    else if (switches & RD_SWITCH_BRIEF_EXCEPTION)
        rc = enable_scene(switches, RD_SCENE_BRIEF, err);
    return leave(rc);
}

int rd_global_disable(struct rd_error *err)
{
    enter();
    rd_relaxed_store(&flags, 0);
    int rc = tell_modules(false, err);
    replace_config(NULL, NULL);
    for (int i = 0; i < state.dumper_count; i++) {
        silence(state.dumpers[i]);
        int flushed = rd_flush(state.dumpers[i], patience_ms(), err);
        if (flushed < 0)
            rc = flushed;
    }
    return leave(rc);
}

static int open_current(struct rd_error *err)
{
    if (!rd_relaxed_load(&flags))
        return rd_fail(err, -ENOENT, "dumping has not been enabled");
    return use_dumper(state.config, rd_config_folder(state.config), err);
}

int rd_global_dumper(struct rd_dumper **dumper, struct rd_error *err)
{
    if (!dumper)
        return rd_fail_null(err, "dumper");
    enter();
    int rc = take_environment_failure(err);
    if (rc == 0 && !state.current)
        rc = open_current(err);
    *dumper = rc == 0 ? state.current : NULL;
    return leave(rc);
}

/* Remove the module with this id, and return the first place that is free; or NULL. */
static struct module *clear_place_for(uint32_t id)
{
    struct module *place = NULL;
    for (int i = 0; i < MAX_MODULES; i++) {
        struct module *module = &state.modules[i];
        if (module->id == id)
            *module = (struct module){};
        if (!place && !module->enable && !module->disable)
            place = module;
    }
    return place;
}

int rd_global_register(uint32_t id, rd_switch_callback on_enable, rd_switch_callback on_disable, struct rd_error *err)
{
    enter();
    int rc = take_environment_failure(err);
    if (rc < 0)
        return leave(rc);
    struct module *module = clear_place_for(id);
    if (!module)
        return leave(rd_fail(err, -EMFILE, "at most %d modules can register", MAX_MODULES));
    *module = (struct module){.id = id, .enable = on_enable, .disable = on_disable};
    return leave(state.config ? tell_module(module, true, err) : 0);
}

int rd_global_close(struct rd_error *err)
{
    enter();
    int rc = rd_global_disable(err);
    for (int i = 0; i < state.dumper_count; i++) {
        int closed = rd_close(state.dumpers[i], patience_ms(), err);
        if (closed < 0)
            rc = closed;
    }
    memset(&state, 0, sizeof(state));
    return leave(rc);
}
