#include "policy/rank.h"

#include <stdlib.h>
#include <string.h>

#include "format/folder.h"
#include "policy/values.h"

/* Returns 1 if the variable is set, and 0 if it is not. */
static int read_variable(const char *name, uint32_t *number, struct rd_error *err)
{
    const char *text = getenv(name);
    if (!text || !*text || strcmp(text, "-1") == 0) /* Many scripts set -1 to say that they run alone. */
        return 0;
    uint64_t amount;
    json_t *value = json_string(text);
    int rc = rd_value_amount(value, RD_OPTION_COUNT, name, &amount, NULL);
    json_decref(value);
    if (rc < 0 || amount > RD_MAX_RANK)
        return rd_fail(err, -EINVAL,
                       "the variable %s is \"%s\", not a number from 0 to %d: mend it, or set the option rank", name,
                       text, RD_MAX_RANK);
    *number = (uint32_t)amount;
    return 1;
}

int rd_rank_of_launcher(uint32_t *rank, uint32_t *world_size, struct rd_error *err)
{
    /* The innermost launcher comes first: torchrun and mpirun both run inside Slurm jobs. */
    static const struct {
        const char *rank, *world_size;
    } launchers[] = {
        {.rank = "RANK", .world_size = "WORLD_SIZE"},
        {.rank = "OMPI_COMM_WORLD_RANK", .world_size = "OMPI_COMM_WORLD_SIZE"},
        {.rank = "PMI_RANK", .world_size = "PMI_SIZE"},
        {.rank = "PMIX_RANK"},
        {.rank = "SLURM_PROCID", .world_size = "SLURM_STEP_NUM_TASKS"},
    };
    for (size_t i = 0; i < rd_countof(launchers); i++) {
        int rc = read_variable(launchers[i].rank, rank, err);
        if (rc == 0)
            continue;
        if (rc > 0 && world_size && launchers[i].world_size)
            rc = read_variable(launchers[i].world_size, world_size, err);
        return rc < 0 ? rc : 0;
    }
    return 0;
}

int rd_rank_find(const struct rd_settings *settings, uint32_t *rank, uint32_t *world_size, struct rd_error *err)
{
    bool every_rank_dumps = settings->ranks.count == 0;
    bool size_is_set = settings->world_size != RD_UNSET;
    *rank = 0;
    *world_size = every_rank_dumps && size_is_set ? (uint32_t)settings->world_size : 0;
    if (settings->rank != RD_UNSET) {
        *rank = (uint32_t)settings->rank;
    } else {
        int rc = rd_rank_of_launcher(rank, every_rank_dumps && !size_is_set ? world_size : NULL, err);
        if (rc < 0)
            return rc;
    }
    if (*world_size && *rank >= *world_size)
        return rd_fail(err, -EINVAL,
                       "the rank is %u, but ranks count from 0 and the world size is %u: set the options rank and "
                       "world_size",
                       *rank, *world_size);
    return 0;
}
