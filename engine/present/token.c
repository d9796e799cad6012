#include "present/token.h"

#include <inttypes.h>

#include "base/text.h"

static json_t *number_if_known(int64_t number)
{
    return number < 0 ? json_null() : json_integer(number);
}

json_t *rd_token_object(const struct rd_token_of *token)
{
    if (!token->is_known)
        return json_null();
    json_t *id = NULL;
    if (token->has_id)
        id = token->id_is_number ? json_integer(token->id_number) : json_string(token->id);
    return json_pack("{sI so? so so sb}", "sequence", (json_int_t)token->row.sequence, "id", id, "position",
                     number_if_known(token->row.position), "token", number_if_known(token->row.token), "sampled",
                     token->is_sampled);
}

struct rd_error rd_sequence_text(const struct rd_token_of *token)
{
    struct rd_error text;
    if (!token->has_id)
        rd_format(&text, "sequence %" PRId64, token->row.sequence);
    else if (token->id_is_number)
        rd_format(&text, "sample %" PRId64, token->id_number);
    else
        rd_format(&text, "request %s", rd_quote(token->id).text);
    return text;
}

struct rd_error rd_token_text(const struct rd_token_of *token)
{
    struct rd_error text, id = {};
    if (token->row.token >= 0)
        rd_format(&id, " (id %" PRId64 ")", token->row.token);
    rd_format(&text, "position %" PRId64 "%s of %s", token->row.position, id.message, rd_sequence_text(token).message);
    return text;
}

void rd_say_token(json_t *sentences, const struct rd_token_of *token)
{
    if (token->is_known && token->row.position < 0)
        rd_say(sentences, "That row is padding.");
    else if (token->is_known)
        rd_say(sentences, "That row %s the token at %s.", token->is_sampled ? "gave" : "is",
               rd_token_text(token).message);
}
