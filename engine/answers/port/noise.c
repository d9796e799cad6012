/* The errors of a healthy run against A, which then stand for what rounding does. */
#include <stdlib.h>

#include "answers/port/stage.h"

struct key {
    uint32_t stage, key, occurrence, part, pass;
};

static struct key key_of(const struct rd_port *port, const struct rd_port_pair *pair)
{
    const struct rd_port_tensor *tensor = rd_pair_tensor(port, pair, 0);
    return (struct key){
        .stage = port->stage,
        .key = tensor->record->key,
        .occurrence = tensor->occurrence,
        .part = pair->columns.maps[0].offset,
        .pass = port->judged.first->pass[0],
    };
}

/* One pass of A may have many segments. The largest error among them counts. */
int rd_noise_add(struct rd_noise *noise, const struct rd_port *port, const struct rd_port_pair *pair)
{
    struct key key = key_of(port, pair);
    int number = rd_table_add_key(&noise->keys, &key, sizeof(key));
    if (number < 0 || !rd_grow(&noise->errors, &noise->capacity, (size_t)number + 1, sizeof(*noise->errors)))
        return -ENOMEM;
    noise->errors[number] = fmax(noise->errors[number], pair->error);
    return 0;
}

double rd_noise_of(const struct rd_noise *noise, const struct rd_port *port, const struct rd_port_pair *pair)
{
    struct key key = key_of(port, pair);
    int number = noise ? rd_table_find_key(&noise->keys, &key) : -ENOENT;
    return number >= 0 ? noise->errors[number] : NAN;
}

void rd_noise_free(struct rd_noise *noise)
{
    rd_table_free(&noise->keys);
    free(noise->errors);
}
