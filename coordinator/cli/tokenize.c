#include "coordinator/cli/commands.h"
#include "coordinator/cli/input.h"
#include "coordinator/text/vocab.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static void print_ids(const moe_tokens *tokens)
{
    putchar('[');
    for (size_t i = 0; i < tokens->count; i++)
        printf("%s%" PRId32, i ? ", " : "", tokens->ids[i]);
    puts("]");
}

moe_status moe_cmd_tokenize(const moe_options *o, moe_error *err)
{
    moe_gguf *gguf = NULL;
    moe_vocab *vocab = NULL;
    moe_text text = {0};
    moe_tokens tokens = {0};

    moe_status st = moe_gguf_open(o->model, &gguf, err);
    if (st == MOE_OK)
        st = moe_vocab_open(gguf, &vocab, err);
    if (st == MOE_OK)
        st = moe_read_prompt(o, &text, err);
    if (st == MOE_OK)
        st = moe_tokenize(vocab, text.bytes, text.length, o->special ? MOE_TOKENIZE_SPECIAL : 0, &tokens, err);
    if (st == MOE_OK)
        print_ids(&tokens);

    moe_tokens_free(&tokens);
    free(text.bytes);
    moe_vocab_close(vocab);
    moe_gguf_close(gguf);
    return st;
}
