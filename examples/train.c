/* Fit a line, and tell ringdump the facts of the job: its steps and phases, the loss, the rate and the gradients.
 *     cc train.c $(pkg-config --cflags --libs ringdump) -o train && ./train my-run && ringdump check my-run */
#include <ringdump/ringdump.h>
#include <stdio.h>
#include <stdlib.h>

#define WIDTH 4
#define STEPS 20

static struct rd_dumper *dumper;
static struct rd_error err;

static void check(int rc)
{
    if (rc < 0) {
        fprintf(stderr, "%s\n", err.message);
        exit(1);
    }
}

static void dump(const char *name, enum rd_kind kind, const float *values, int64_t count)
{
    struct rd_tensor tensor = {
        .size = sizeof(tensor), .data = values, .dtype = RD_F32, .shape = &count, .ndim = count > 1};
    check(rd_dump_named(dumper, name, kind, &tensor, &err));
}

/* The loss on one made-up sample, and its gradient. */
static float forward_and_backward(const float weight[WIDTH], int sample, float gradient[WIDTH])
{
    float input[WIDTH], error = 0;
    for (int i = 0; i < WIDTH; i++) {
        input[i] = (float)((sample + 1) * (i + 2) % 7) / 7;
        error += (weight[i] - (float)i) * input[i];
    }
    for (int i = 0; i < WIDTH; i++)
        gradient[i] = 2 * error * input[i];
    return error * error;
}

int main(int argc, char **argv)
{
    float weight[WIDTH] = {0}, gradient[WIDTH];
    check(rd_open(&dumper, argc > 1 ? argv[1] : "my-run", NULL, &err));
    for (int step = 0; step < STEPS; step++) {
        check(rd_step(dumper, step, &err)); /* One step is one update. After a resume, go on from the checkpoint's. */
        float rate = 0.1f * (float)(STEPS - step) / STEPS;
        float loss = forward_and_backward(weight, step, gradient);
        dump("weight", RD_KIND_PARAM, weight, WIDTH);
        dump("loss", RD_KIND_LOSS, &loss, 1);
        dump("weight", RD_KIND_PARAM_GRAD, gradient, WIDTH); /* After any clipping, as the update gets it. */
        dump("rate", RD_KIND_RATE, &rate, 1);
        for (int i = 0; i < WIDTH; i++)
            weight[i] -= rate * gradient[i];

        if (step % 10 == 9) {
            check(rd_phase(dumper, RD_PHASE_EVALUATION, &err));
            loss = forward_and_backward(weight, 100, gradient);
            dump("loss", RD_KIND_LOSS, &loss, 1);
            check(rd_phase(dumper, RD_PHASE_TRAINING, &err));
        }
    }
    check(rd_close(dumper, -1, &err));
    return 0;
}
