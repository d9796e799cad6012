/* A pass is a warm-up because of who asks for it. Its tokens prove nothing, since any of them could be a prompt.
 * When in doubt, as when the stack cannot be read, the pass is dumped. */
#include "warmup.h"

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#define MAX_FRAMES 24 /* The functions below are fewer than ten frames above ggml's scheduler. */

/* These functions of libllama-common compute only on dummy tokens, and clear the cache afterwards. The names are C++'s,
 * up to the parameters, which differ between versions. */
static const char *const dummy_callers[] = {
    "_Z23common_init_from_params",   /* Every tool loads its model here, fits it to the devices, and warms it up. */
    "_Z25common_context_can_seq_rm", /* llama-server and llama-cli try their cache. */
};

/* Any thread may end an announcement, so one that is ended on another thread does not last for ever. */
static thread_local bool has_told_user;
static const bool *_Atomic announcer; /* That thread's has_told_user, or NULL. It is only compared, so relaxed. */

static bool is_dummy_caller(const char *symbol)
{
    for (size_t i = 0; i < sizeof(dummy_callers) / sizeof(dummy_callers[0]); i++)
        if (strncmp(symbol, dummy_callers[i], strlen(dummy_callers[i])) == 0)
            return true;
    return false;
}

static bool has_dummy_caller(void)
{
    void *frames[MAX_FRAMES];
    int count = backtrace(frames, MAX_FRAMES);
    for (int i = 0; i < count; i++) {
        Dl_info place;
        const char *call = (const char *)frames[i] - 1; /* A return address may lie in the next function. */
        if (dladdr(call, &place) && place.dli_sname && is_dummy_caller(place.dli_sname))
            return true;
    }
    return false;
}

void rd_warmup_announce(bool begins)
{
    has_told_user = false;
    atomic_store_explicit(&announcer, begins ? &has_told_user : NULL, memory_order_relaxed);
}

bool rd_warmup_is_under_way(void)
{
    if (has_dummy_caller())
        return true;
    if (atomic_load_explicit(&announcer, memory_order_relaxed) != &has_told_user)
        return false;
    /* A program may forget to end its announcement, and go on to a real prompt. */
    if (!has_told_user)
        fprintf(stderr, "ringdump: %s has announced a warm-up, so nothing is dumped until llama_set_warmup ends it\n",
                program_invocation_short_name);
    has_told_user = true;
    return true;
}
