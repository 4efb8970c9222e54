#include "coordinator/tokenizer/scheme.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

moe_status moe_vocab_out_of_memory(const moe_vocab *v, moe_error *err)
{
    return moe_fail(err, MOE_ENOMEM, "%s: out of memory for the tokenizer", v->gguf->path);
}

void moe_vocab_show(moe_vocab *v, const char *const *spellings, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        int32_t id = moe_table_get(&v->ids, spellings[i], strlen(spellings[i]));
        if (id != MOE_NO_TOKEN)
            v->types[id] = MOE_TOKEN_USER_DEFINED;
    }
}

moe_status moe_vocab_column(const moe_vocab *v, const char *key, moe_gguf_kind kind, const moe_gguf_value **out,
                            moe_error *err)
{
    MOE_TRY(moe_gguf_array(v->gguf, key, kind, out, err));
    if (*out && (*out)->count != (size_t)v->size)
        return moe_fail(err, MOE_EINPUT, "%s: %s: has %zu items for %" PRId32 " tokens", v->gguf->path, key,
                        (*out)->count, v->size);
    return MOE_OK;
}

int moe_byte_from_spelling(moe_gguf_text spelling)
{
    const char *s = spelling.bytes;
    if (spelling.length != 6 || strncmp(s, "<0x", 3) != 0 || !isxdigit((unsigned char)s[3]) ||
        !isxdigit((unsigned char)s[4]) || s[5] != '>')
        return -1;
    return (int)strtol(s + 3, NULL, 16);
}
