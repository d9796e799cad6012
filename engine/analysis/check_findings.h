/* What `check` has found, with like findings grouped, and what it could not check. Start from all zeros. */
#ifndef RD_CHECK_FINDINGS_H
#define RD_CHECK_FINDINGS_H

#include "base/json.h"
#include "format/index.h"

/* Findings are listed in this order. */
enum rd_check_name {
    RD_CHECK_NONFINITE,
    RD_CHECK_REPLICA_DRIFT,
    RD_CHECK_SAME_BATCH,
    RD_CHECK_SKIPPED_STEPS,
    RD_CHECK_NO_GRADIENT,
    RD_CHECK_NEVER_MOVES,
    RD_CHECK_LOST_UPDATES,
    RD_CHECK_F16_RANGE,
    RD_CHECK_END
};

/* One tensor's part in a finding. Those with the same check, cause, group and model make one finding. */
struct rd_symptom {
    enum rd_check_name check;
    const char *cause; /* A sentence. */
    int64_t group;
    const char *model, *name; /* Or NULL. */
    int64_t step;
    const char *evidence; /* A sentence. The finding keeps that of its earliest symptom. */
};

struct rd_check_findings {
    json_t *groups[RD_CHECK_END]; /* Each is an object of findings, or NULL. */
    bool is_checked[RD_CHECK_END];
    const char *obstacles[RD_CHECK_END]; /* Static: why a check was not made, or was made only in part. */
    json_t *notes;                       /* Sentences on what was set aside. */
    bool is_unsure;                      /* The run cannot be called clean. */
    bool lacks_memory;
    enum rd_producer producer; /* Of the run, for advice. */
};

/* Returns the finding, to which the caller adds its ranks; or NULL. */
json_t *rd_check_add(struct rd_check_findings *findings, const struct rd_symptom *symptom);
void rd_check_add_rank(json_t *finding, uint32_t rank);
/* The array of the answer, as a new reference. Only with `names_models` does a finding have its `model`. */
json_t *rd_check_list_findings(const struct rd_check_findings *findings, bool names_models);
void rd_check_say_findings(json_t *summary, json_t *list);
const char *rd_check_name_text(enum rd_check_name check);
void rd_check_findings_free(struct rd_check_findings *findings);

#endif
