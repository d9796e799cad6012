/* How much of each run has a twin, and whether what has none could hide a mistake. */
#include <stdlib.h>

#include "answers/port/stage.h"
#include "model/biases.h"

#define SHORTEST_STRETCH 4
#define NEGLIGIBLE_SHARE                                                                        \
    0.03 /* Of its weight's gradient. A cancelled bias has only noise, and so no twin by value. \
          */

static bool is_counted(const struct rd_port_run *run, uint32_t number)
{
    return run->tensors[number].original == number && run->tensors[number].addend == RD_NONE &&
           rd_port_is_distinctive(&run->tensors[number]);
}

/* Whether nothing that the run computed after this tensor has a twin. */
static bool ends_the_pairs(const struct rd_port_coverage *coverage, const struct rd_port_pass *pass, uint32_t tensor)
{
    for (uint32_t i = tensor + 1; i < pass->end; i++)
        if (coverage->is_paired[i])
            return false;
    return true;
}

/* A model may return more after its main output, such as a pooled one, that the other run does not compute. */
static void check_end(struct rd_port *port, int side)
{
    struct rd_port_coverage *coverage = &port->coverage[side];
    const struct rd_port_pass *pass = rd_searched_pass(port, side);
    uint32_t main = rd_port_main_output(&port->runs[side], pass);
    coverage->last_output = rd_port_last_tensor(port, side, 2);
    if (coverage->last_output == RD_NONE)
        coverage->last_output = rd_port_last_tensor(port, side, 1);
    if (coverage->last_output == RD_NONE)
        return;
    if (!coverage->is_paired[coverage->last_output] && main != RD_NONE && coverage->is_paired[main] &&
        ends_the_pairs(coverage, pass, main))
        coverage->last_output = main;
    coverage->ends_paired = coverage->is_paired[coverage->last_output];
}

struct gap {
    struct rd_stretch stretch;
    uint32_t expected; /* So many of its tensors are of families that have twins in other layers. */
};

struct gaps {
    struct gap *items;
    size_t count;
    uint32_t *paired_members; /* By family. */
    uint32_t layers;
};

static void list_gaps(struct gaps *gaps, const struct rd_port *port, int side)
{
    const struct rd_port_run *run = &port->runs[side];
    const struct rd_port_pass *pass = rd_searched_pass(port, side);
    const bool *is_paired = port->coverage[side].is_paired;
    for (uint32_t i = pass->first; i < pass->end; i++) {
        if (!is_paired[i] || run->tensors[i].family == RD_NONE)
            continue;
        uint32_t members = ++gaps->paired_members[run->tensors[i].family];
        gaps->layers = rd_max(gaps->layers, members);
    }
    gaps->count = 1;
    for (uint32_t i = pass->first; i < pass->end; i++) {
        struct gap *gap = &gaps->items[gaps->count - 1];
        if (is_paired[i]) {
            gaps->count += gap->stretch.count > 0;
        } else if (is_counted(run, i)) {
            uint32_t family = run->tensors[i].family;
            gap->stretch.first = gap->stretch.count++ ? gap->stretch.first : i;
            gap->stretch.last = i;
            gap->expected += family != RD_NONE && 2 * gaps->paired_members[family] > gaps->layers;
        }
    }
}

static int by_length(const void *left, const void *right)
{
    uint32_t x = ((const struct gap *)left)->stretch.count, y = ((const struct gap *)right)->stretch.count;
    return (x < y) - (x > y);
}

/* One run may record each layer in far more detail than the other. So a gap is judged by those that recur. */
static struct rd_stretch find_stretch(struct gaps *gaps, size_t pair_count)
{
    qsort(gaps->items, gaps->count, sizeof(*gaps->items), by_length);
    size_t rank = rd_max(gaps->layers ? gaps->layers / 2 : pair_count / 16, 2);
    uint32_t recurring = rank <= gaps->count ? gaps->items[rank - 1].stretch.count : 0;
    struct rd_stretch first = {};
    for (size_t i = 0; i < gaps->count; i++) {
        const struct gap *gap = &gaps->items[i];
        bool is_long = gap->stretch.count >= 2 * recurring + SHORTEST_STRETCH || gap->expected >= 3;
        if (is_long && (!first.count || gap->stretch.first < first.first))
            first = gap->stretch;
    }
    return first;
}

static int cover_side(struct rd_port *port, int side)
{
    struct rd_port_coverage *coverage = &port->coverage[side];
    const struct rd_port_run *run = &port->runs[side];
    const struct rd_port_pass *pass = rd_searched_pass(port, side);
    coverage->is_paired = rd_port_list_paired(port, side);
    struct gaps gaps = {
        .items = calloc(pass->end - pass->first + 1, sizeof(*gaps.items)),
        .paired_members = calloc(run->family_count + 1, sizeof(*gaps.paired_members)),
    };
    int rc = coverage->is_paired && gaps.items && gaps.paired_members ? 0 : rd_fail_memory(port->err);
    for (uint32_t i = pass->first; i < pass->end && rc == 0; i++) {
        uint32_t original = run->tensors[i].original;
        if (!coverage->is_paired[original] && !is_counted(run, original))
            continue;
        coverage->total++;
        coverage->paired += coverage->is_paired[original];
        coverage->without_payload += !rd_port_is_readable(&run->tensors[original]);
    }
    if (rc == 0) {
        list_gaps(&gaps, port, side);
        coverage->stretch = find_stretch(&gaps, port->pairs.count);
        check_end(port, side);
    }
    free(gaps.items);
    free(gaps.paired_members);
    return rc;
}

static bool needs_twin(const struct rd_port *port, int side, uint32_t number)
{
    const struct rd_port_run *run = &port->runs[side];
    const struct rd_port_tensor *tensor = &run->tensors[number];
    if (!rd_port_is_float(tensor) || !tensor->record->nbytes || port->coverage[side].is_paired[tensor->original])
        return false;
    if (port->stage == RD_STAGE_WEIGHTS) /* Those of a norm begin as ones, and the forward pass vouches for them. */
        return rd_port_is_distinctive(tensor);
    return !(rd_bias_gradient_share(run->batch, tensor->record) < NEGLIGIBLE_SHARE);
}

static void require_twins(struct rd_port *port, int side, bool only_asked)
{
    const struct rd_port_run *run = &port->runs[side];
    for (uint32_t i = rd_searched_pass(port, side)->first; i < rd_searched_pass(port, side)->end; i++)
        if ((run->tensors[i].is_asked || !only_asked) && needs_twin(port, side, i))
            rd_set_aside_kept(&port->common->ledger, RD_GROUND_NO_TWIN, run->batch, run->tensors[i].record);
}

static uint64_t count_elements(const struct rd_port *port, int side)
{
    uint64_t count = 0;
    for (uint32_t i = rd_searched_pass(port, side)->first; i < rd_searched_pass(port, side)->end; i++)
        count += rd_kept_elements(port->runs[side].tensors[i].record);
    return count;
}

static bool is_any_asked(const struct rd_port *port)
{
    for (uint32_t i = rd_searched_pass(port, 0)->first; i < rd_searched_pass(port, 0)->end; i++)
        if (port->runs[0].tensors[i].is_asked)
            return true;
    return false;
}

/* Nothing is computed from a weight's gradient, so no other pair vouches for it. One run may dump only a few of
 * them, but one that has most has lost the rest. */
int rd_port_cover(struct rd_port *port)
{
    const struct rd_filter *asked = &port->common->asked;
    int rc = cover_side(port, 0);
    if (rc == 0)
        rc = cover_side(port, 1);
    if (rc < 0 || !is_any_asked(port))
        return rc;
    if (asked->name || asked->glob) {
        require_twins(port, 0, true);
    } else if (!rd_port_has_tokens(port)) {
        int fuller = count_elements(port, 1) >= count_elements(port, 0);
        require_twins(port, !fuller, false);
        if (port->stage == RD_STAGE_SUMS && 2 * port->coverage[fuller].paired > port->coverage[fuller].total)
            require_twins(port, fuller, false);
    } else {
        for (int side = 0; side < 2; side++)
            port->common->ledger.counts[RD_GROUND_STRETCH] += rd_port_has_gap(port, side);
    }
    return 0;
}
