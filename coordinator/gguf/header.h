/* The three sections of one file's header, in the order in which they are read. */
#ifndef MOE_GGUF_HEADER_H
#define MOE_GGUF_HEADER_H

#include "coordinator/gguf/reader.h"

/* Reads the magic and the version. If they are wrong, says what the file seems to be. */
moe_status moe_gguf_read_signature(moe_reader *r, int *version);

/* Reads `count` entries into `part->values`, sorted by key. */
moe_status moe_gguf_read_metadata(moe_reader *r, uint64_t count, moe_gguf *part);

/* Reads `count` entries into `part->tensors`, and checks where their data lies. Leaves their `file` at 0. */
moe_status moe_gguf_read_tensors(moe_reader *r, uint64_t count, moe_gguf *part);

#endif
