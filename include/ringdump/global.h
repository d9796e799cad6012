/* The process-wide dumper, for runtimes in which one part switches dumping on and others do the dumping.
 * The conventions of ringdump.h apply, and every call is safe on any thread.
 *
 * The first call reads the environment: RINGDUMP_CONFIG enables its file, or else ASCEND_DUMP_SCENE its exception
 * scene. At exit() the run is drained and sealed after the program's exit handlers, so those may still use every call.
 * A thread that dumps later than that gets -ESHUTDOWN. */
#ifndef RINGDUMP_GLOBAL_H
#define RINGDUMP_GLOBAL_H

#include "ringdump.h"

#ifdef __cplusplus
extern "C" {
#endif

#define RD_SWITCH_OP 0x1u
#define RD_SWITCH_KERNEL 0x2u
#define RD_SWITCH_BRIEF_EXCEPTION 0x4u
#define RD_SWITCH_NORMAL_EXCEPTION 0x8u

#define RD_DUMP_DATA 0x1u
#define RD_DUMP_EXCEPTION 0x2u
#define RD_DUMP_OVERFLOW 0x4u
#define RD_DUMP_HOST 0x8u /* On whenever RD_DUMP_DATA is, as host memory is one more device. */
#define RD_DUMP_LITE_EXCEPTION 0x10u

/* Replace the config with `json`, at once, and tell every module. One of the two level bits alone stands for a
 * dump_level that the config leaves out. With no JSON, an exception bit turns on its scene (the normal one wins); with
 * neither, nothing changes. A failure of the config changes nothing; -ECANCELED says that a module refused. */
RD_API int rd_global_enable(uint64_t switches, const char *json, size_t nbytes, struct rd_error *err);
/* Clear every flag, tell every module, and flush. Taps stay valid, and dump nothing. */
RD_API int rd_global_disable(struct rd_error *err);
/* The RD_DUMP_ flags that are on. It takes no lock. */
RD_API uint32_t rd_global_flags(void);

/* The dumper of the latest config; -ENOENT if there has been none. Never close it. A config with another dump_path
 * gets another dumper, so ask again in `enable`; taps of the old one stay valid, and dump nothing. Each dumper keeps
 * its memory and threads until rd_global_close, and there are at most 16. */
RD_API int rd_global_dumper(struct rd_dumper **dumper, struct rd_error *err);

/* Each returns 0 or -1. It may call rd_global_dumper and rd_global_flags. `json` lasts for the call. */
typedef int (*rd_switch_callback)(uint64_t switches, const char *json, size_t nbytes);
/* Register a module, or replace the callbacks of one with this id; two NULLs remove it. If dumping is on, `enable` is
 * called at once. */
RD_API int rd_global_register(uint32_t module, rd_switch_callback enable, rd_switch_callback disable,
                              struct rd_error *err);

/* A device exception, as a runtime reports it. */
struct rd_device_exception {
    uint32_t size;
    uint32_t device_index, stream_id, task_id, thread_id, code;
};

/* Add to the process's list of exceptions. Every dumper with an exception scene or a flight recorder then saves the
 * latest op that had this device, stream and task; a flush waits for that. It allocates nothing, so it suits a
 * runtime's callback. An error that a dumper meets on a device is added too. */
RD_API int rd_global_exception_add(const struct rd_device_exception *exception, struct rd_error *err);
/* Get exception `number`, from 0; the caller sets `size`. 1, or 0 past the last. The list keeps the first 512 and the
 * latest 512, and gives -ENOENT for one in between. */
RD_API int rd_global_exception_get(uint64_t number, struct rd_device_exception *exception, struct rd_error *err);

/* Disable, then close every global dumper and forget the modules. No tap of them may be in use. */
RD_API int rd_global_close(struct rd_error *err);

#ifdef __cplusplus
}
#endif
#endif
