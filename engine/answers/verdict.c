#include "answers/verdict.h"

#include <stdlib.h>

#define OBSERVED RD_BASIS_OBSERVED
#define GUESSED RD_BASIS_GUESSED
#define UNSEEN RD_BASIS_UNSEEN

/* Beside an observed ground is what the run shows. Beside any other is the fact that would settle it. */
static const enum rd_basis bases[RD_GROUND_END] = {
    [RD_GROUND_SCALER_SKIP] = OBSERVED,        /* The scaler threw the gradient away. */
    [RD_GROUND_MASK] = OBSERVED,               /* The -inf is a mask's. */
    [RD_GROUND_HARMLESS_OPERATOR] = OBSERVED,  /* The value reached nothing that the job acts on. */
    [RD_GROUND_UNCONFIRMED_MASK] = GUESSED,    /* A finite result that follows the mask. */
    [RD_GROUND_AFTER_OVERFLOW] = GUESSED,      /* The tensor's kind. */
    [RD_GROUND_FALLING_SCALE] = GUESSED,       /* A step that the scaler takes. */
    [RD_GROUND_UNFOLLOWED_OPERATOR] = GUESSED, /* A result that follows the operator. */
    [RD_GROUND_NO_VALUES] = UNSEEN,            /* Statistics, or a payload. */

    [RD_GROUND_DIMENSIONS_OF_1] = OBSERVED,    /* The values agree. */
    [RD_GROUND_LAYOUT] = OBSERVED,             /* The values agree, and the shapes show the layout. */
    [RD_GROUND_EARLIER_SUM] = OBSERVED,        /* The last sum is compared. */
    [RD_GROUND_RECOMPUTED] = OBSERVED,         /* The first computation is compared. */
    [RD_GROUND_CANCELLED] = OBSERVED,          /* In both runs it is under the rounding of the sum that makes it. */
    [RD_GROUND_INSERTED_OPERATOR] = OBSERVED,  /* What was made from it is compared. */
    [RD_GROUND_UNJUDGED_OPERATOR] = OBSERVED,  /* Other pairs agree, or else it is unvouched too. */
    [RD_GROUND_UNUSED_OUTPUT] = OBSERVED,      /* Nothing that was made from it differs. */
    [RD_GROUND_ONE_RUNS_OPERATORS] = OBSERVED, /* The other run was not asked for them. */
    [RD_GROUND_SPLIT_OPERATORS] = OBSERVED,    /* The modules' records are compared. */
    [RD_GROUND_BEFORE_FINAL] = OBSERVED,       /* What the optimizers got is compared. */
    [RD_GROUND_ONE_RUNS_FINAL] = OBSERVED,     /* The other run was not asked for them. */
    [RD_GROUND_ONE_RUNS_KIND] = OBSERVED,      /* The same. */
    [RD_GROUND_ONE_RUNS_PHASE] = OBSERVED,     /* The main phases are compared. */
    [RD_GROUND_PROBE] = OBSERVED,              /* The job does not use the results of a probe. */
    [RD_GROUND_SCALAR_OF_PART] = OBSERVED,     /* The gradients agree, or else it is unvouched too. */
    [RD_GROUND_BOUNDARY] = OBSERVED,           /* The records of both stages are compared. */
    [RD_GROUND_ONE_LAYOUTS] = OBSERVED,        /* The records of the model's layers are compared. */
    [RD_GROUND_SCALED_GRADIENT] =
        OBSERVED,                    /* The factor divides the number of portions, or else it is a scalar of a part. */
    [RD_GROUND_UNPLACED] = OBSERVED, /* A later pair that depends on it agrees. */
    [RD_GROUND_NO_TWINS] = OBSERVED, /* The two differ, and all that follows them agrees far better. */
    [RD_GROUND_REROUTED] = OBSERVED, /* The router's choices for that token differ. */
    [RD_GROUND_NARROWED] = OBSERVED, /* The values agree, as far as they were stored. */

    [RD_GROUND_DAMAGE] = UNSEEN,                /* The payload. */
    [RD_GROUND_NO_PAYLOAD] = UNSEEN,            /* The same. */
    [RD_GROUND_NO_PAYLOAD_FOR_SIZE] = UNSEEN,   /* The same. */
    [RD_GROUND_NO_PAYLOAD_OR_HASH] = UNSEEN,    /* The same. */
    [RD_GROUND_STORED_OTHERWISE] = UNSEEN,      /* Both tensors, stored in one way. */
    [RD_GROUND_TOO_NARROW] = UNSEEN,            /* The tensors in their own dtype. */
    [RD_GROUND_NO_NOISE] = UNSEEN,              /* The noise run's payload. */
    [RD_GROUND_MISSING_SHARD] = UNSEEN,         /* That shard, or its place. */
    [RD_GROUND_MIXED_ATTEMPTS] = UNSEEN,        /* The shards of one attempt. */
    [RD_GROUND_UNKNOWN_PLACE] = GUESSED,        /* Each record's place in the whole tensor, or a later pair. */
    [RD_GROUND_SHAPE_BY_RANKS] = GUESSED,       /* Each record's place in the whole tensor. */
    [RD_GROUND_PARTIAL_SUM] = GUESSED,          /* The whole sum. */
    [RD_GROUND_UNKNOWN_FINAL] = GUESSED,        /* What both optimizers got. */
    [RD_GROUND_LOST_SUM] = GUESSED,             /* The record that was lost. */
    [RD_GROUND_SPLIT_BY_RANK] = GUESSED,        /* Which rows each rank had. */
    [RD_GROUND_MICRO_BATCHES] = GUESSED,        /* Which rows each micro-batch had. */
    [RD_GROUND_OTHER_RECOMPUTATIONS] = GUESSED, /* Which call each one repeats. */
    [RD_GROUND_OTHER_OUTPUTS] = UNSEEN,         /* Which of the outputs one run lacks. */
    [RD_GROUND_UNPAIRED_WRITER] = UNSEEN,       /* A record of what it wrote, in both runs. */
    [RD_GROUND_OTHER_OPERATORS] = UNSEEN,       /* A record of what was made from them, in both runs. */
    [RD_GROUND_TOO_MANY_OPERATORS] = UNSEEN,    /* A narrower filter. */
    [RD_GROUND_SQUARE_TRANSPOSE] = GUESSED,     /* A matrix that is not square, or the weight of the gradient. */
    [RD_GROUND_UNSTATED_SOURCE] = GUESSED,      /* The precision that the tensor was computed in. */
    [RD_GROUND_NOISE] = GUESSED,                /* A healthy run with the same noise, or a run in f32. */
    [RD_GROUND_DOUBTFUL_TWINS] = GUESSED,       /* A name map, or a run in f32. */
    [RD_GROUND_MAYBE_REROUTED] = GUESSED,       /* The router's choices in both runs, or a run in f32. */
    [RD_GROUND_WEIGHT_AT_OTHER_TIME] = GUESSED, /* The weights before the forward pass, in both runs. */
    [RD_GROUND_NO_TWIN] = UNSEEN,               /* The other run's record of it. */

    [RD_GROUND_UNMATCHED] = UNSEEN,          /* The same. */
    [RD_GROUND_UNVOUCHED] = GUESSED,         /* A pair that was made from it. */
    [RD_GROUND_STRETCH] = UNSEEN,            /* The other run's records of that stretch, or of its last output. */
    [RD_GROUND_FURTHER_PASSES] = UNSEEN,     /* The other run's records of those passes. */
    [RD_GROUND_OTHER_RANKS] = UNSEEN,        /* A choice of rank. */
    [RD_GROUND_OTHER_MODELS] = GUESSED,      /* A choice of model. */
    [RD_GROUND_DOUBTFUL_TOKENS] = GUESSED,   /* Which tokens are padding, or the same sequences in both runs. */
    [RD_GROUND_DOUBTFUL_LOGPROBS] = GUESSED, /* The role of the trainer's tensor. */

    [RD_GROUND_NOT_ITS_TURN] = OBSERVED,    /* The model's parts take turns. */
    [RD_GROUND_NEVER_CHOSEN] = OBSERVED,    /* Its router uses the same experts as when the run began. */
    [RD_GROUND_CANCELLED_BIAS] = OBSERVED,  /* It gets rounding errors alone, or its rows are seen to cancel. */
    [RD_GROUND_MAYBE_CANCELLED] = GUESSED,  /* That the rows cancel, where their gradients are not recorded. */
    [RD_GROUND_AWAITS_OPTIMIZER] = GUESSED, /* A step of its optimizer. */
    [RD_GROUND_SEEMS_SPLIT] = GUESSED,      /* That each rank is meant to have its own. */
    [RD_GROUND_TOO_LARGE] = UNSEEN,         /* A narrower filter. */
};

enum rd_basis rd_basis_of(enum rd_ground ground)
{
    return bases[ground];
}

void rd_set_aside(struct rd_ledger *ledger, enum rd_ground ground, const struct rd_cursor *cursor)
{
    if (ledger->counts[ground]++ == 0)
        ledger->firsts[ground] = rd_copy_of_cursor(cursor);
}

void rd_set_aside_kept(struct rd_ledger *ledger, enum rd_ground ground, const struct rd_batch *batch,
                       const struct rd_kept *record)
{
    if (ledger->counts[ground]++ == 0)
        ledger->firsts[ground] = rd_copy_of_kept(batch, record);
}

uint64_t rd_ledger_uncompared(const struct rd_ledger *ledger)
{
    uint64_t count = 0;
    for (int ground = RD_GROUND_FIRST_UNCOMPARED; ground < RD_GROUND_END_OF_UNCOMPARED; ground++)
        count += ledger->counts[ground];
    return count;
}

enum rd_verdict rd_verdict_of(const struct rd_ledger *ledger)
{
    if (ledger->faults)
        return RD_FOUND;
    for (int ground = 0; ground < RD_GROUND_END; ground++)
        if (ledger->counts[ground] && bases[ground] != RD_BASIS_OBSERVED)
            return RD_INCOMPLETE;
    return ledger->passed && !ledger->lacks_records ? RD_CLEAN : RD_INCOMPLETE;
}

void rd_ledger_free(struct rd_ledger *ledger)
{
    for (int ground = 0; ground < RD_GROUND_END; ground++)
        free(ledger->firsts[ground]);
    *ledger = (struct rd_ledger){};
}
