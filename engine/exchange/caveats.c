#include "exchange/caveats.h"

#include "present/answers.h"

int rd_export_caveats(const struct rd_run *run, json_t *sentences, bool has_left_out, char **json, struct rd_error *err)
{
    rd_say_gaps(sentences, run);
    rd_job_say_other_parts(sentences, run->path);
    const char *verdict = "clean";
    if (run->status.damaged_files)
        verdict = "damaged";
    else if (has_left_out || !run->status.complete)
        verdict = "incomplete";
    json_t *caveats =
        json_pack("{ss so so}", "verdict", verdict, "summary", sentences, "status", rd_status_json(&run->status));
    return rd_json_finish(caveats, json, err);
}
