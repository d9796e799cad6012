/* ringdump/global.h. One recursive lock guards it all, so that a module's callback can ask for the dumper.
 * A dumper is kept until rd_global_close, since other threads may hold its taps. */
#include "ringdump/global.h"

#include <stdlib.h>
#include <string.h>

#include "core/writer.h"
#include "policy/values.h"

#define MAX_MODULES 64
#define MAX_DUMPERS 16
#define EXIT_PATIENCE_MS 60000

struct module {
    uint32_t id;
    rd_switch_callback enable, disable;
};

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static _Atomic uint32_t flags;
static _Atomic bool started;
static struct {
    struct rd_error start_failure;
    struct module modules[MAX_MODULES];
    struct rd_dumper *dumpers[MAX_DUMPERS], *current;
    struct rd_config *config; /* NULL while disabled. */
    uint64_t switches;
    char *json;
    size_t json_bytes;
} state;

static void drain_at_exit(void)
{
    for (int i = 0; i < MAX_DUMPERS && state.dumpers[i]; i++) {
        if (rd_dumper_check(state.dumpers[i], NULL) == 0) { /* Not freed, as other threads may still be dumping. */
            rd_steer_silence(state.dumpers[i]);
            if (rd_dumper_finish(state.dumpers[i], EXIT_PATIENCE_MS, NULL) == 0) {
                rd_folder_unlock(state.dumpers[i]->lock);
                state.dumpers[i]->lock = -1;
                rd_writer_join(state.dumpers[i]);
            }
        }
    }
}

static void register_exit(void)
{
    atexit(drain_at_exit);
}

static int use_dumper(const struct rd_config *config, const char *folder, struct rd_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int i = 0;
    while (i < MAX_DUMPERS && state.dumpers[i] && strcmp(state.dumpers[i]->run_path, folder) != 0)
        i++;
    if (i == MAX_DUMPERS)
        return rd_fail(err, -EMFILE, "the global dumper serves at most %d folders before rd_global_close", MAX_DUMPERS);
    int rc = state.dumpers[i] ? rd_steer_change(state.dumpers[i], config, true, err)
                              : rd_open(&state.dumpers[i], folder, config, err);
    if (rc < 0)
        return rc;
    pthread_once(&once, register_exit);
    if (state.current && state.current != state.dumpers[i])
        rd_steer_silence(state.current);
    state.current = state.dumpers[i];
    return 0;
}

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
    static const uint64_t levels[] = {RD_SWITCH_OP | RD_SWITCH_KERNEL, RD_SWITCH_OP, RD_SWITCH_KERNEL};
    uint32_t on = flags_of(config);
    return on & RD_DUMP_EXCEPTION        ? RD_SWITCH_NORMAL_EXCEPTION
           : on & RD_DUMP_LITE_EXCEPTION ? RD_SWITCH_BRIEF_EXCEPTION
           : on                          ? levels[config->acl.level]
                                         : 0;
}

static int tell(const struct module *module, bool enable, struct rd_error *err)
{
    rd_switch_callback callback = enable ? module->enable : module->disable;
    if (callback && callback(state.switches, state.json, state.json_bytes) != 0)
        return rd_fail(err, -ECANCELED, "module %u refused to %s dumping", module->id, enable ? "enable" : "disable");
    return 0;
}

static int tell_all(bool enable, struct rd_error *err)
{
    int rc = 0;
    for (int i = 0; i < MAX_MODULES; i++)
        rc = tell(&state.modules[i], enable, err) < 0 ? -ECANCELED : rc;
    return rc;
}

static int read_config(struct rd_config **merged, uint64_t switches, const char *json, size_t nbytes,
                       struct rd_error *err)
{
    struct rd_config *config;
    int rc = rd_config_create(&config, err);
    if (rc == 0 && json)
        rc = rd_config_parse(config, json, nbytes, err);
    json_t *dump = rc == 0 ? json_object_get(config->document, "dump") : NULL;
    uint64_t level = switches & (RD_SWITCH_OP | RD_SWITCH_KERNEL);
    if (json_object_size(dump) && !json_object_get(dump, "dump_level") &&
        (level == RD_SWITCH_OP || level == RD_SWITCH_KERNEL))
        json_object_set_new(dump, "dump_level", json_string(level == RD_SWITCH_OP ? "op" : "kernel"));
    if (rc == 0)
        rc = rd_config_for_dumper(merged, config, err);
    rd_config_destroy(config);
    return rc;
}

static int enable(uint64_t switches, const char *json, size_t nbytes, struct rd_error *err)
{
    struct rd_config *config = NULL;
    int rc = read_config(&config, switches, json, nbytes, err);
    if (!config)
        return rd_negative(rc);
    char *copy = json ? strndup(json, nbytes) : json_dumps(config->document, 0);
    const char *folder = rd_config_folder(config);
    if (!copy)
        rc = rd_fail_memory(err);
    else if (flags_of(config) && !folder)
        rc = rd_fail(err, -EINVAL, "the global dumper needs a dump object with a dump_path");
    else if (folder && (!rd_acl_exception_scene(&config->acl) || state.current))
        rc = use_dumper(config, folder, err); /* An exception scene alone makes no folder until it is needed. */
    else if (state.current)
        rd_steer_silence(state.current);
    rd_config_destroy(rc < 0 ? config : state.config);
    free(rc < 0 ? copy : state.json);
    if (rc < 0 || !copy)
        return rc;
    state.config = config;
    state.json = copy;
    state.json_bytes = strlen(copy);
    state.switches = switches | switches_of(config);
    rd_relaxed_store(&flags, flags_of(config));
    return tell_all(true, err);
}

static int enable_scene(uint64_t switches, uint64_t scene, struct rd_error *err)
{
    char json[96];
    return enable(switches, json,
                  (size_t)snprintf(json, sizeof(json), "{\"dump\": {\"dump_scene\": \"%s\"}}", rd_scene_names[scene]),
                  err);
}

static int read_environment(struct rd_error *err)
{
    const char *file = secure_getenv("RINGDUMP_CONFIG"), *name = secure_getenv("ASCEND_DUMP_SCENE");
    if (file && *file)
        return enable(0, NULL, 0, err);
    if (!name || !*name)
        return 0;
    uint64_t scene;
    json_t *value = json_string(name);
    int rc = rd_value_choice(value, rd_scene_names + RD_SCENE_LITE, "ASCEND_DUMP_SCENE", &scene, err);
    json_decref(value);
    return rc < 0 ? rc : enable_scene(0, RD_SCENE_LITE + scene, err);
}

/* Take the lock, and read the environment if this is the first call. */
static void start(void)
{
    pthread_mutex_lock(&lock);
    if (!rd_relaxed_load(&started)) {
        read_environment(&state.start_failure);
        atomic_store_explicit(&started, true, memory_order_release); /* START: pairs with rd_global_flags. */
    }
}

/* The same. A fault in the environment is returned once, by the first call that can report it. */
static int enter(struct rd_error *err)
{
    start();
    int rc = state.start_failure.code ? rd_fail_with(err, &state.start_failure) : 0;
    state.start_failure.code = 0;
    return rc;
}

static int leave(int rc)
{
    pthread_mutex_unlock(&lock);
    return rc;
}

uint32_t rd_global_flags(void)
{
    if (!atomic_load_explicit(&started, memory_order_acquire)) {
        start();
        leave(0);
    }
    return rd_relaxed_load(&flags);
}

int rd_global_enable(uint64_t switches, const char *json, size_t nbytes, struct rd_error *err)
{
    int rc = enter(err);
    nbytes = json ? strnlen(json, nbytes) : 0; /* A size may count the final NUL. */
    if (rc == 0 && nbytes)
        rc = enable(switches, json, nbytes, err);
    else if (rc == 0 && switches & (RD_SWITCH_NORMAL_EXCEPTION | RD_SWITCH_BRIEF_EXCEPTION))
        rc = enable_scene(switches, switches & RD_SWITCH_NORMAL_EXCEPTION ? RD_SCENE_NORM : RD_SCENE_BRIEF, err);
    return leave(rc);
}

int rd_global_disable(struct rd_error *err)
{
    start();
    rd_relaxed_store(&flags, 0);
    int rc = state.config ? tell_all(false, err) : 0;
    rd_config_destroy(state.config);
    free(state.json);
    state.config = NULL;
    state.json = NULL;
    for (int i = 0; i < MAX_DUMPERS && state.dumpers[i]; i++) {
        rd_steer_silence(state.dumpers[i]);
        int flushed = rd_flush(state.dumpers[i], EXIT_PATIENCE_MS, err);
        rc = flushed < 0 ? flushed : rc;
    }
    return leave(rc);
}

int rd_global_dumper(struct rd_dumper **dumper, struct rd_error *err)
{
    int rc = enter(err);
    if (rc == 0 && !dumper)
        rc = rd_fail_null(err, "dumper");
    if (rc == 0 && !state.current)
        rc = rd_relaxed_load(&flags) ? use_dumper(state.config, rd_config_folder(state.config), err)
                                     : rd_fail(err, -ENOENT, "dumping has not been enabled");
    if (dumper)
        *dumper = rc == 0 ? state.current : NULL;
    return leave(rc);
}

int rd_global_register(uint32_t id, rd_switch_callback on, rd_switch_callback off, struct rd_error *err)
{
    int rc = enter(err);
    struct module *slot = NULL;
    for (struct module *m = state.modules + MAX_MODULES; m-- > state.modules && rc == 0;) {
        if (m->id == id)
            *m = (struct module){0};
        slot = m->enable || m->disable ? slot : m;
    }
    if (rc == 0 && !slot)
        rc = rd_fail(err, -EMFILE, "at most %d modules can register", MAX_MODULES);
    if (rc == 0)
        *slot = (struct module){id, on, off};
    return leave(rc == 0 && state.config ? tell(slot, true, err) : rc);
}

int rd_global_close(struct rd_error *err)
{
    start();
    int rc = rd_global_disable(err);
    for (int i = 0; i < MAX_DUMPERS; i++) {
        int closed = rd_close(state.dumpers[i], EXIT_PATIENCE_MS, err);
        rc = closed < 0 ? closed : rc;
    }
    memset(&state, 0, sizeof(state));
    return leave(rc);
}
