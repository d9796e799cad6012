#include "policy/rank.h"

#include <stdlib.h>

#include "format/folder.h"
#include "policy/values.h"

/* 1 if the variable is set. */
static int read_variable(const char *name, uint32_t *number, struct rd_error *err)
{
    const char *text = name ? getenv(name) : NULL;
    if (!text || !*text)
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

int rd_rank_find(const struct rd_settings *settings, uint32_t *rank, uint32_t *world_size, struct rd_error *err)
{
    /* The innermost launcher comes first: torchrun and mpirun both run inside Slurm jobs. */
    static const char *const variables[][2] = {
        {"RANK", "WORLD_SIZE"}, {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"}, {"PMI_RANK", "PMI_SIZE"},
        {"PMIX_RANK", NULL},    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
    };
    *rank = settings->rank == RD_UNSET ? 0 : (uint32_t)settings->rank;
    *world_size = 0;
    for (size_t i = 0; i < rd_countof(variables) && settings->rank == RD_UNSET; i++) {
        int found = read_variable(variables[i][0], rank, err);
        if (found > 0 && !settings->ranks.count)
            found = read_variable(variables[i][1], world_size, err) < 0 ? -EINVAL : 1;
        if (found)
            return rd_min(found, 0);
    }
    return 0;
}
