#include "shm/source.h"

#include <xxhash.h>

uint32_t moe_group_checksum(const void *group, size_t bytes, uint64_t offset)
{
    return (uint32_t)(XXH3_64bits(group, bytes) ^ XXH3_64bits(&offset, sizeof offset));
}
