/* Which rank made the first NaN, and which got it from another, in words. */
#include "present/advice.h"
#include "present/nan.h"

#define RANKS_IN_WORDS 4

static json_t *list_others(const struct rd_nan_answer *found, enum rd_nan_role role)
{
    json_t *list = json_array();
    for (const struct rd_nan_rank *rank = found->ranks; rank < found->ranks + found->rank_count; rank++)
        if (rank->role == role)
            json_array_append_new(list, json_integer(rank->rank));
    return list;
}

static struct rd_error ranks_in_words(json_t *ranks)
{
    struct rd_error words = {};
    rd_format(&words, "%s %s", json_array_size(ranks) == 1 ? "rank" : "ranks",
              rd_list_in_words(ranks, RANKS_IN_WORDS, "and").message);
    return words;
}

static void say_doubt(const struct rd_nan_answer *found, struct rd_reading *reading, json_t *summary)
{
    const struct rd_nan_position *position = &found->position;
    if (found->is_by_clock) {
        rd_say(summary, "The ranks run different programs, and only their clocks say that this one was first.");
    } else if (position->is_reduced) {
        rd_say(summary,
               "It was recorded after any reduction across ranks, so the run does not show which rank made it.");
    } else {
        rd_say(summary, "Several ranks have a part in that tensor, so the run does not show which of them made it.");
        if (position->has_sharded_weights && !rd_catalog_has_kind(&reading->catalog, RD_KIND_PARAM))
            rd_say(summary, "If it was one rank's shard of a weight, %s.",
                   rd_advise_kinds(rd_producer_of(reading->run), "param", NULL).text);
    }
}

static json_t *say_maker(const struct rd_nan_answer *found, struct rd_reading *reading, json_t *summary)
{
    const struct rd_nan_position *position = &found->position;
    uint32_t rank = found->maker;
    for (size_t i = 0; i < found->rank_count; i++)
        position = found->ranks[i].rank == rank ? &found->ranks[i].position : position;
    json_t *maker = json_pack("{sI}", "rank", (json_int_t)rank);
    if (position->bad_shard != RD_NONE) {
        rd_say(summary, "Rank %u made it: its shard of %.200s was bad before the first update.", rank,
               reading->catalog.taps[position->bad_shard].name);
    } else if (position->stage.count) {
        rd_say(summary, "Rank %u made it, in the %s of micro-batch %u of stage %u.", rank,
               position->part == RD_PART_BACKWARD ? "backward" : "forward", position->micro_batch,
               position->stage.index);
        json_object_update_new(maker, json_pack("{sI sI}", "stage", (json_int_t)position->stage.index, "micro_batch",
                                                (json_int_t)position->micro_batch));
    } else {
        rd_say(summary, "Rank %u made it.", rank);
    }
    return maker;
}

void rd_present_ranks(const struct rd_nan_answer *found, struct rd_reading *reading, json_t *answer)
{
    json_t *summary = json_object_get(answer, "summary");
    json_t *alike = list_others(found, RD_NAN_ALIKE), *reached = list_others(found, RD_NAN_RECEIVED);
    if (found->has_maker)
        json_object_set_new(answer, "maker", say_maker(found, reading, summary));
    if (json_array_size(alike))
        rd_say(summary, "It is the first on %s too.", ranks_in_words(alike).message);
    if (found->is_by_clock || found->may_be_received)
        say_doubt(found, reading, summary);
    if (json_array_size(reached))
        rd_say(summary, "It reached %s by communication.", ranks_in_words(reached).message);
    json_object_set_new(answer, "reached", reached);
    json_decref(alike);
}
