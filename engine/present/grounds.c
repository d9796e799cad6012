#include "present/grounds.h"

#define IN_F32 "Compare the runs in f32"

/* A count and an example follow each sentence. */
static const struct {
    const char *key, *sentence;
} notes[RD_GROUND_FIRST_UNCOMPARED] = {
    [RD_GROUND_DIMENSIONS_OF_1] = {"dimensions_of_1",
                                   "Pairs whose shapes differ only by dimensions of 1 were compared by value"},
    [RD_GROUND_LAYOUT] = {"layouts",
                          "Pairs of which one is transposed, reshaped or padded were compared in that layout"},
    [RD_GROUND_EARLIER_SUM] =
        {"earlier_sums", "The runs add up their gradients differently, so the sums before the last were not compared"},
    [RD_GROUND_RECOMPUTED] = {"recomputed", "Recomputations that only one run has were not compared"},
    [RD_GROUND_CANCELLED] = {"cancelled_biases",
                             "Gradients of biases that are tiny beside their weights' were taken for rounding errors"},
    [RD_GROUND_INSERTED_OPERATOR] = {"inserted_operators",
                                     "Operators that only one run has were judged by what follows them"},
    [RD_GROUND_UNJUDGED_OPERATOR] = {"unjudged_operators",
                                     "Operators' records that are not identical were left unjudged"},
    [RD_GROUND_UNUSED_OUTPUT] =
        {"unused_outputs", "Outputs that differ, may be uninitialised and changed nothing later were passed over"},
    [RD_GROUND_ONE_RUNS_OPERATORS] = {"operators_of_one_run",
                                      "Only one run has operators, so their records were not compared"},
    [RD_GROUND_SPLIT_OPERATORS] = {"operators_of_other_splits",
                                   "The runs divide their work differently, so their operators were not compared"},
    [RD_GROUND_BEFORE_FINAL] =
        {"sums_before_final",
         "Gradients that only one run changed before its optimizer's step were compared only as it got them"},
    [RD_GROUND_ONE_RUNS_FINAL] = {"finals_of_one_run",
                                  "Only one run says what its optimizer got, so those gradients were not compared"},
    [RD_GROUND_ONE_RUNS_KIND] = {"kinds_of_one_run", "Records of a kind that only one run has were not compared"},
    [RD_GROUND_ONE_RUNS_PHASE] = {"phases_of_one_run",
                                  "Records of evaluation or probes that only one run has were not compared"},
    [RD_GROUND_PROBE] = {"probes", "Probes that are not identical were passed over (see --phase)"},
    [RD_GROUND_SCALAR_OF_PART] = {"scalars_of_parts",
                                  "Losses and norms of a part of the batch or the model were passed over"},
    [RD_GROUND_BOUNDARY] = {"stage_boundaries", "Tensors that pass between the stages of a pipeline were passed over"},
    [RD_GROUND_ONE_LAYOUTS] = {"records_of_one_layout",
                               "Inputs and gradients of the whole model that only one layout has were passed over"},
    [RD_GROUND_SCALED_GRADIENT] =
        {"scaled_gradients", "Gradients of a loss over a part of the batch were compared up to their common factor"},
    [RD_GROUND_UNPLACED] = {"unplaced",
                            "Tensors whose parts fit together in no known way were judged by what follows them"},
    [RD_GROUND_NO_TWINS] = {"no_twins", "Tensors that differ with no effect on what follows were not taken for twins"},
    [RD_GROUND_REROUTED] = {"rerouted", "Tokens that noise sent to other experts were passed over"},
    [RD_GROUND_NARROWED] = {"narrowed", "Pairs that were stored in a narrower dtype were compared up to its rounding"},
};

enum need { NEEDS_NOTHING, NEEDS_SUMS, NEEDS_NO_NOISE };

static const struct {
    const char *reason, *remedy;
    enum need need; /* For the remedy to help. */
} doubts[RD_GROUND_END_OF_UNCOMPARED] = {
    [RD_GROUND_DAMAGE] = {"a payload is damaged or gone (see `ringdump verify`)"},
    [RD_GROUND_NO_PAYLOAD] = {"no payload, and not the same hash",
                              "Store the tensors too, or pass --exact if the runs should be the same bit for bit"},
    [RD_GROUND_NO_PAYLOAD_FOR_SIZE] =
        {"no payload, and not the same hash",
         "Over 1 MiB, a model's own tensors are stored only if `include` names the model, as \"*\" does"},
    [RD_GROUND_NO_PAYLOAD_OR_HASH] = {"no hash to compare, and no payload"},
    [RD_GROUND_STORED_OTHERWISE] = {"the runs stored it in different ways: without padding, or through a function",
                                    "Store both in one way"},
    [RD_GROUND_TOO_NARROW] = {"it was stored in a narrower dtype, whose rounding could hide a difference",
                              "Store it in its own dtype"},
    [RD_GROUND_NO_NOISE] = {"the noise run has no healthy payload for it"},
    [RD_GROUND_MISSING_SHARD] = {"a shard is missing, or has no known place"},
    [RD_GROUND_UNKNOWN_PLACE] = {"its parts may lie in an unknown order",
                                 "Declare its place, or compare what follows it too"},
    [RD_GROUND_MIXED_ATTEMPTS] = {"its shards come from different attempts (see --attempt)"},
    [RD_GROUND_SHAPE_BY_RANKS] = {"its shape depends on the number of ranks",
                                  "To judge the gradients alone, pass --kind param_grad", NEEDS_SUMS},
    [RD_GROUND_PARTIAL_SUM] = {"it is a partial sum, and the other run has no like of it",
                               "Record the optimizer's step, so that both runs have the whole sum"},
    [RD_GROUND_UNKNOWN_FINAL] = {"only one run says what its optimizer got",
                                 "Record the optimizer's step in both runs"},
    [RD_GROUND_LOST_SUM] = {"the last sum of its step may be missing from a run", "Dump that step again"},
    [RD_GROUND_SPLIT_BY_RANK] = {"the runs split the batch over different numbers of ranks",
                                 "To judge the gradients alone, pass --kind param_grad", NEEDS_SUMS},
    [RD_GROUND_MICRO_BATCHES] = {"the runs split the batch into different micro-batches",
                                 "To judge the gradients alone, pass --kind param_grad", NEEDS_SUMS},
    [RD_GROUND_OTHER_RECOMPUTATIONS] = {"the runs recompute different calls",
                                        "To judge the gradients alone, pass --kind param_grad", NEEDS_SUMS},
    [RD_GROUND_OTHER_OUTPUTS] = {"this operator gives other outputs in each run, as when only one needs a gradient"},
    [RD_GROUND_UNPAIRED_WRITER] = {"only one run has this operator, which writes a weight or a gradient"},
    [RD_GROUND_OTHER_OPERATORS] = {"the runs have different operators here, whose results do not agree"},
    [RD_GROUND_TOO_MANY_OPERATORS] = {"its step has too many operators to align (narrow it with --name)"},
    [RD_GROUND_SQUARE_TRANSPOSE] =
        {"it has one shape in both runs, and agrees only when it is transposed or rearranged",
         "If that is B's way, dump a matrix that is not square too"},
    [RD_GROUND_UNSTATED_SOURCE] = {"it is too far off for f32, and the run does not say that it came from less",
                                   "If it did, state that with --precision"},
    [RD_GROUND_NOISE] = {"its error is so large that noise could hide a mistake",
                         IN_F32 ", or give a healthy run with --noise", NEEDS_NO_NOISE},
    [RD_GROUND_DOUBTFUL_TWINS] = {"it differs from its likeliest twin, and nothing shows whether the two should agree",
                                  IN_F32 ", or give its twin with --names"},
    [RD_GROUND_MAYBE_REROUTED] = {"it differs as it would if noise sent some tokens to other experts",
                                  IN_F32 ", or dump the router's choices in both"},
    [RD_GROUND_WEIGHT_AT_OTHER_TIME] = {"it differs, and may have been dumped after its update",
                                        "Dump the weights before the forward pass"},
    [RD_GROUND_NO_TWIN] = {"it has no twin in any known layout",
                           "Dump it in both runs, or leave it out with --exclude"},
};

json_t *rd_list_notes(const struct rd_ledger *ledger)
{
    json_t *list = json_array();
    for (int ground = RD_GROUND_FIRST_NOTE; ground < RD_GROUND_FIRST_UNCOMPARED; ground++)
        if (ledger->counts[ground])
            json_array_append_new(list, json_pack("{ss sI so?}", "note", notes[ground].key, "count",
                                                  (json_int_t)ledger->counts[ground], "first",
                                                  rd_copy_object(ledger->firsts[ground])));
    return list;
}

json_t *rd_list_uncompared(const struct rd_ledger *ledger)
{
    json_t *list = json_array();
    for (int ground = RD_GROUND_FIRST_UNCOMPARED; ground < RD_GROUND_END_OF_UNCOMPARED; ground++)
        if (ledger->counts[ground])
            json_array_append_new(list, json_pack("{ss sI so?}", "reason", doubts[ground].reason, "count",
                                                  (json_int_t)ledger->counts[ground], "first",
                                                  rd_copy_object(ledger->firsts[ground])));
    return list;
}

void rd_say_uncompared(json_t *sentences, const struct rd_ledger *ledger, struct rd_means means)
{
    const char *last_remedy = "";
    for (int ground = RD_GROUND_FIRST_UNCOMPARED; ground < RD_GROUND_END_OF_UNCOMPARED; ground++) {
        if (!ledger->counts[ground] || !ledger->firsts[ground])
            continue;
        rd_say(sentences, "%" PRIu64 " could not be compared, first %s: %s.", ledger->counts[ground],
               rd_label_of(means.catalog, ledger->firsts[ground]).text, doubts[ground].reason);
        const char *remedy = doubts[ground].remedy;
        if (doubts[ground].need == NEEDS_NO_NOISE && means.noise_cannot_help)
            remedy = means.are_f32 ? NULL : IN_F32;
        else if (doubts[ground].need == NEEDS_NO_NOISE && means.are_f32)
            remedy = "Give a healthy run with --noise";
        bool can_help = remedy && (doubts[ground].need != NEEDS_SUMS || means.both_have_sums);
        if (can_help && !ledger->faults && strcmp(remedy, last_remedy) != 0) {
            rd_say(sentences, "  %s.", remedy);
            last_remedy = remedy;
        }
    }
}

void rd_say_notes(json_t *sentences, const struct rd_ledger *ledger, const struct rd_catalog *catalog)
{
    for (int ground = RD_GROUND_FIRST_NOTE; ground < RD_GROUND_FIRST_UNCOMPARED; ground++)
        if (ledger->counts[ground] && ledger->firsts[ground])
            rd_say(sentences, "%s: %" PRIu64 ", such as %s.", notes[ground].sentence, ledger->counts[ground],
                   rd_label_of(catalog, ledger->firsts[ground]).text);
}

void rd_say_hint(json_t *sentences, enum rd_hint hint, const struct rd_distance *distance, const struct rd_form *form)
{
    static const char *const plain[] = {
        [RD_HINT_SHUFFLED] = "B seems to have the same values in another order, as after a wrong transpose or reshape.",
        [RD_HINT_OFFSET] = "The error is the same in every row, as from a wrong or missing bias.",
        [RD_HINT_COLUMN_FACTORS] =
            "Each of B's columns is A's times a factor of its own, as from a norm with other weights.",
        [RD_HINT_UNRELATED] = "B's values are unrelated to A's, as from a wrong or transposed weight.",
        [RD_HINT_MOST_COLUMNS_RIGHT] = "Most of its columns are right.",
        [RD_HINT_CURVE] =
            "The error depends on the value itself, as from another activation function, a clamp or a norm's epsilon.",
    };
    if (hint == RD_HINT_NONFINITE)
        rd_say(sentences, "%" PRIu64 " elements are NaN or infinite in only one run.", distance->nonfinite);
    else if (hint == RD_HINT_FACTOR && distance->factor == 0)
        rd_say(sentences, "B's values are all zeros.");
    else if (hint == RD_HINT_FACTOR)
        rd_say(sentences, "B's values are A's times a constant factor of %.5g.", distance->factor);
    else if (hint == RD_HINT_ZEROED)
        rd_say(sentences, "Whole rows or columns are zeros in one run only, as if a loop or a mask left them out.");
    else if (hint == RD_HINT_ROW_FACTORS)
        rd_say(sentences, "Each of B's rows is A's times a factor of its own, from %.6g to %.6g.%s",
               form->least_row_factor, form->most_row_factor,
               distance->row_error < 0.2 ? " A norm with another epsilon does that." : "");
    else if (hint == RD_HINT_COLUMNS && form->first_column == form->last_column)
        rd_say(sentences, "The error lies in the column %" PRIu64 ", of %" PRIu64 ".", form->first_column,
               form->columns);
    else if (hint == RD_HINT_COLUMNS)
        rd_say(sentences, "The error lies in the columns %" PRIu64 " to %" PRIu64 ", of %" PRIu64 ".",
               form->first_column, form->last_column, form->columns);
    else if (hint)
        rd_say(sentences, "%s", plain[hint]);
}

void rd_say_common_factor(json_t *sentences, double factor)
{
    if (isnan(factor))
        return;
    rd_say(
        sentences, "In that step, every gradient of B is %.4g times A's. Look at %s.", factor,
        factor < 0
            ? "the sign of the loss"
            : "what scales them all: a sum in place of a mean, over tokens, micro-batches or ranks, or a loss scale");
}

void rd_say_precisions(json_t *sentences, enum rd_precision stated, enum rd_precision shown)
{
    if (stated)
        rd_say(sentences, "Every tensor was allowed the rounding of %s, as stated.", rd_precisions[stated].name);
    if (shown)
        rd_say(sentences, "The values of one run show rounding to %s, so that was allowed for.",
               rd_precisions[shown].name);
}

void rd_say_may_be_rounding(json_t *sentences, double error)
{
    static const enum rd_precision usual[] = {RD_PRECISION_F16, RD_PRECISION_BF16, RD_PRECISION_Q8};
    for (size_t i = 0; i < rd_countof(usual); i++) {
        if (error > rd_precisions[usual[i]].rounding)
            continue;
        rd_say(sentences,
               "Both runs were taken to compute in f32. If one computes in less there, state that, as with --precision "
               "%s.",
               rd_precisions[usual[i]].name);
        return;
    }
}
