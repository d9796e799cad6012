#include "present/job.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "format/json.h"

struct path {
    char text[PATH_MAX + NAME_MAX + 2];
};

static struct path path_of(const char *run, const char *part)
{
    struct path path;
    if (!strcmp(part, RD_MAIN_PART))
        snprintf(path.text, sizeof(path.text), "%s", run);
    else
        snprintf(path.text, sizeof(path.text), "%s%s%s", run, *run && strchr(run, 0)[-1] == '/' ? "" : "/", part);
    return path;
}

/* Finding the parts */

static int is_named_as_part(const struct dirent *entry)
{
    const char *name = entry->d_name;
    bool is_process = rd_glob_matches("process-[0-9]*", name) && !rd_glob_matches("process-*[!0-9]*", name);
    return is_process || rd_glob_matches("model-[0-9]*-*", name);
}

static bool is_folder(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static uint64_t latest_start_ns(const struct rd_rank *rank)
{
    uint64_t start_ns = 0;
    for (size_t i = rank->file_count; i-- > 0 && !start_ns;)
        start_ns = rank->files[i].header.start_ns;
    return start_ns;
}

/* Whether a rank of the part was last written by the launch that last wrote the main run, or since then. */
static bool is_current(struct rd_run *part, struct rd_run *main_run)
{
    for (const struct rd_rank *rank = part->ranks; rank < part->ranks + part->rank_count; rank++) {
        size_t at = rd_min(rd_run_find_rank(main_run, rank->number), main_run->rank_count - 1);
        const struct rd_rank *main_rank = &main_run->ranks[at];
        if (!latest_start_ns(rank) || latest_start_ns(rank) >= latest_start_ns(main_rank))
            return true;
        uint64_t launch = rd_rank_writer(part, rank).launch;
        if (launch && launch == rd_rank_writer(main_run, main_rank).launch)
            return true;
    }
    return false;
}

/* A part that cannot be opened is not known to be left over, so the answer must reckon with it. */
static bool is_left_over(const char *part_path, const char *path, struct rd_run **main_run)
{
    struct rd_run *part = NULL;
    bool are_open = (*main_run || rd_run_open(main_run, path, NULL) == 0) && rd_run_open(&part, part_path, NULL) == 0;
    bool is_old = are_open && !is_current(part, *main_run);
    rd_run_close(part);
    return is_old;
}

/* Count each further part of a run in `counts`, by its name. Those of earlier launches get a sentence instead. */
static void find_parts(const char *path, json_t *counts, json_t *left_out)
{
    struct dirent **entries = NULL;
    struct rd_run *main_run = NULL;
    int count = scandir(path, &entries, is_named_as_part, versionsort);
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        struct path part = path_of(path, name);
        if (!is_folder(part.text))
            rd_say(left_out, "%s is a link or a file, and is not covered here.", part.text);
        else if (is_left_over(part.text, path, &main_run))
            rd_say(left_out, "%s is left from an earlier launch, and is not covered here.", part.text);
        else
            json_object_set_new_nocheck(counts, name, json_integer(rd_json_int(counts, name) + 1));
        free(entries[i]);
    }
    free((void *)entries);
    rd_run_close(main_run);
}

void rd_job_say_other_parts(json_t *sentences, const char *path)
{
    json_t *counts = json_object();
    find_parts(path, counts, NULL);
    for (void *at = json_object_iter(counts); at; at = json_object_iter_next(counts, at))
        rd_say(sentences, "Another part of the job is not covered here. Its run is %s.",
               path_of(path, json_object_iter_key(at)).text);
    json_decref(counts);
}

static bool lies_in(const char *inner, const char *outer)
{
    struct stat parent, folder;
    return stat(path_of(inner, "..").text, &parent) == 0 && stat(outer, &folder) == 0 &&
           parent.st_dev == folder.st_dev && parent.st_ino == folder.st_ino;
}

/* As when a run is compared with its own second process, or with its replay. */
static bool compares_parts_of_one_job(const struct rd_job_question *q)
{
    return q->runs[1] && (lies_in(q->runs[0], q->runs[1]) || lies_in(q->runs[1], q->runs[0]));
}

/* Asking */

enum gravity { BLANK, CLEAN, CLOSE, INCOMPLETE, FOUND };

struct part {
    const char *name;
    json_t *answer; /* Or NULL. */
    int verdict;
    enum gravity gravity;
    struct rd_error problem; /* Why it has no answer. */
};

int rd_job_ask_part(const struct rd_job_question *q, const char *part, json_t **answer, struct rd_error *err)
{
    struct path paths[RD_JOB_MOST_RUNS];
    const char *texts[RD_JOB_MOST_RUNS] = {};
    for (size_t i = 0; i < RD_JOB_MOST_RUNS; i++) {
        if (!q->runs[i])
            continue;
        paths[i] = path_of(q->runs[i], part);
        texts[i] = paths[i].text;
    }
    *answer = NULL;
    return q->ask(part, texts, q->arg, answer, err);
}

static bool lacks_no_record(const struct rd_job_question *q, const char *part)
{
    bool is_complete = true;
    for (size_t i = 0; i < RD_JOB_MOST_RUNS && q->runs[i] && is_complete; i++) {
        struct rd_run *run = NULL;
        is_complete = rd_run_open(&run, path_of(q->runs[i], part).text, NULL) == 0 && run->status.complete;
        rd_run_close(run);
    }
    return is_complete;
}

static enum gravity gravity_of(const struct rd_job_question *q, const struct part *part)
{
    if (!part->answer)
        return lacks_no_record(q, part->name) ? BLANK : INCOMPLETE;
    if (part->verdict == RD_FOUND)
        return FOUND;
    if (q->is_blank && q->is_blank(part->answer))
        return BLANK;
    if (part->verdict == RD_INCOMPLETE)
        return INCOMPLETE;
    return strcmp(rd_json_text(part->answer, "verdict"), "close") ? CLEAN : CLOSE;
}

static int ask(const struct rd_job_question *q, struct part *part, bool is_in_every_run, struct rd_error *err)
{
    if (!is_in_every_run) {
        rd_format(&part->problem, "Not all of the runs have this part, so it was not compared");
        part->gravity = INCOMPLETE;
        return 0;
    }
    part->verdict = rd_job_ask_part(q, part->name, &part->answer, &part->problem);
    if (part->verdict < 0) {
        json_decref(part->answer);
        part->answer = NULL;
        if (part->verdict != -ENOENT)
            return rd_fail_with(err, &part->problem);
    }
    part->gravity = gravity_of(q, part);
    return 0;
}

/* The answer */

static const char *verdict_word(const struct part *part)
{
    if (part->gravity == BLANK)
        return NULL;
    return part->answer ? rd_json_text(part->answer, "verdict") : "incomplete";
}

static void say_other_part(json_t *summary, const char *path, const struct part *part)
{
    const char *sentence = json_string_value(json_array_get(json_object_get(part->answer, "summary"), 0));
    if (part->gravity == BLANK)
        rd_say(summary, "Its part %s has nothing that bears on this.", path);
    else if (!part->answer)
        rd_say(summary, "Its part %s: incomplete. %s.", path, part->problem.message);
    else
        rd_say(summary, "Its part %s: %s.%s%s", path, verdict_word(part), sentence ? " " : "",
               sentence ? sentence : "");
    /* A clean part must not keep such a warning to itself. */
    size_t i;
    json_t *other;
    json_array_foreach (json_object_get(part->answer, "summary"), i, other)
        if (!strncmp(json_string_value(other), RD_PASSED_OVER, strlen(RD_PASSED_OVER)))
            json_array_append(summary, other);
}

static json_t *text_of(const char *name)
{
    json_t *texts = json_array();
    rd_say(texts, "%s", name);
    json_t *text = json_incref(json_array_get(texts, 0));
    json_decref(texts);
    return text;
}

static void name_parts(const char *run, const struct part *parts, size_t count, const struct part *worst)
{
    json_t *summary = json_array(), *list = json_array();
    rd_say(summary, "The job has %zu parts. This answer is about %s.", count, path_of(run, worst->name).text);
    json_array_extend(summary, json_object_get(worst->answer, "summary"));
    for (const struct part *part = parts; part < parts + count; part++) {
        json_array_append_new(list, json_pack("{so ss?}", "part", text_of(part->name), "verdict", verdict_word(part)));
        if (part != worst)
            say_other_part(summary, path_of(run, part->name).text, part);
    }
    json_object_update_new(worst->answer,
                           json_pack("{so so so}", "summary", summary, "part", text_of(worst->name), "parts", list));
}

static int conclude(const char *run, const struct part *parts, size_t count, json_t **answer, struct rd_error *err)
{
    const struct part *worst = NULL;
    bool lacks_answer = false;
    for (const struct part *part = parts; part < parts + count; part++) {
        if (part->answer && (!worst || part->gravity > worst->gravity))
            worst = part;
        lacks_answer |= !part->answer && part->gravity == INCOMPLETE;
    }
    if (!worst)
        return rd_fail_with(err, &parts[0].problem);
    name_parts(run, parts, count, worst);
    *answer = json_incref(worst->answer);
    if (!lacks_answer || worst->verdict == RD_FOUND)
        return worst->verdict;
    json_object_set_new(*answer, "verdict", json_string("incomplete"));
    return RD_INCOMPLETE;
}

static int ask_all(const struct rd_job_question *q, json_t *counts, json_int_t run_count, json_t **answer,
                   struct rd_error *err)
{
    struct part *parts = calloc(json_object_size(counts) + 1, sizeof(*parts));
    if (!parts)
        return rd_fail_memory(err);
    size_t count = 1;
    parts[0].name = RD_MAIN_PART;
    int rc = ask(q, &parts[0], true, err);
    for (void *at = json_object_iter(counts); at && rc == 0; at = json_object_iter_next(counts, at)) {
        struct part *part = &parts[count++];
        part->name = json_object_iter_key(at);
        rc = ask(q, part, json_integer_value(json_object_iter_value(at)) == run_count, err);
    }
    if (rc == 0)
        rc = conclude(q->runs[0], parts, count, answer, err);
    for (size_t i = 0; i < count; i++)
        json_decref(parts[i].answer);
    free(parts);
    return rc;
}

static void add_to_summary(json_t *answer, json_t *sentences)
{
    if (!json_object_get(answer, "summary"))
        json_object_set_new(answer, "summary", json_array());
    json_array_extend(json_object_get(answer, "summary"), sentences);
}

int rd_job_answer(const struct rd_job_question *q, json_t **answer, struct rd_error *err)
{
    *answer = NULL;
    if (!q->runs[0])
        return rd_fail_null(err, "path");
    json_t *counts = json_object(), *left_out = json_array();
    json_int_t run_count = 0;
    for (; run_count < RD_JOB_MOST_RUNS && q->runs[run_count] && !compares_parts_of_one_job(q); run_count++)
        find_parts(q->runs[run_count], counts, left_out);
    int verdict;
    if (!counts || !left_out)
        verdict = rd_fail_memory(err);
    else if (json_object_size(counts))
        verdict = ask_all(q, counts, run_count, answer, err);
    else
        verdict = rd_job_ask_part(q, RD_MAIN_PART, answer, err);
    if (verdict >= 0 && json_array_size(left_out))
        add_to_summary(*answer, left_out);
    json_decref(counts);
    json_decref(left_out);
    return verdict;
}
