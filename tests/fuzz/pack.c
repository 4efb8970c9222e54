/*
 * A pack, as the coordinator judges it and a worker verifies it. The input lists edits to a sound pack of a tiny model.
 * Whatever is accepted must be the sound pack's bytes.
 */
#include "kernels/pack.h"
#include "base/file.h"
#include "coordinator/experts/pack_file.h"
#include "tests/fuzz/fuzz.h"
#include "worker/shard.h"

#include <xxhash.h>

enum { LAYERS = 2, EXPERTS = 2, PLACES = LAYERS * EXPERTS * MOE_EXPERT_MATRICES, ROWS = 40, COLS = 32 };
enum { MAX_BYTES = 1 << 17 };

typedef enum { SET_BYTE, SET_HEADER_BYTE, SET_LAST_BYTE, RESIZE, MOVE, SIGN, N_EDITS } edit_kind;

typedef struct {
    uint8_t kind, value;
    uint16_t at, other;
} edit;

static moe_file model;
static moe_layer_source layers[LAYERS];
static moe_place model_places[PLACES];
static const moe_experts experts = {"model", &model, 1, layers, model_places, LAYERS, EXPERTS};
static uint8_t sound[MAX_BYTES];
static size_t sound_bytes;

static void make_model(void)
{
    uint64_t bytes = 0;
    for (int i = 0; i < PLACES; i++) {
        moe_type type = (const moe_type[]){MOE_Q4_0, MOE_Q8_0, MOE_F16}[i % MOE_EXPERT_MATRICES];
        moe_expert_source m = {type, ROWS, COLS, moe_type_row_bytes(type, COLS)};
        layers[i / MOE_EXPERT_MATRICES / EXPERTS].matrices[i % MOE_EXPERT_MATRICES] = m;
        model_places[i] = (moe_place){.fd = model.fd, .offset = bytes};
        bytes += ROWS * m.row_bytes;
    }
    for (uint64_t at = 0; at < bytes; at += sizeof at)
        REQUIRE(write(model.fd, &(uint64_t){XXH3_64bits(&at, sizeof at)}, sizeof at) == sizeof at);
    model = moe_file_now(model.fd);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    model.fd = memfd_create("model", 0);
    make_model();
    char path[] = "/tmp/moerun-fuzz-XXXXXX";
    uint64_t bytes;
    REQUIRE(close(mkstemp(path)) == 0 && moe_pack_write(&experts, path, NULL, &bytes, &(moe_error){""}) == MOE_OK);
    FILE *file = fopen(path, "rb");
    REQUIRE(file && (sound_bytes = fread(sound, 1, sizeof sound, file)) == bytes);
    fclose(file);
    unlink(path);
    return 0;
}

/* Signing makes an edited header get past its own checksum. */
static size_t apply(edit e, uint8_t *pack, size_t bytes)
{
    edit_kind kind = e.kind % N_EDITS;
    if (kind == SET_BYTE)
        pack[e.at] = e.value;
    else if (kind == SET_HEADER_BYTE)
        pack[e.at % sizeof(moe_pack_header)] = e.value;
    else if (kind == SET_LAST_BYTE)
        pack[sound_bytes - 1 - e.at % 256] = e.value;
    else if (kind == MOVE)
        memmove(pack + e.at, pack + e.other, (size_t)e.value * 32);
    else if (kind == SIGN)
        ((moe_pack_header *)pack)->checksum = XXH3_64bits(pack, offsetof(moe_pack_header, checksum));
    return kind == RESIZE ? e.at : bytes;
}

static void verify(const moe_place *places, const uint8_t *pack, bool is_sound)
{
    for (int i = 0; i < PLACES; i++) {
        const moe_expert_source *m = moe_source_at(&experts, i);
        moe_shard_matrix matrix = {.type = m->type, .rows = m->rows, .cols = m->cols};
        moe_extent extent = {&matrix, places[i], moe_packed_bytes(m->type, m->rows, m->cols)};
        size_t at = places[i].offset;
        REQUIRE(at + extent.bytes <= sound_bytes);
        if (moe_shard_verify(&(moe_shard){.path = "pack"}, &extent, pack + at, &(moe_error){""}) == MOE_OK)
            REQUIRE(memcmp(pack + at, sound + at, extent.bytes) == 0);
        else
            REQUIRE(!is_sound);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static _Alignas(moe_pack_header) uint8_t pack[MAX_BYTES];
    size_t bytes = sound_bytes;
    memcpy(pack, sound, sizeof pack);
    for (edit e; size >= sizeof e; data += sizeof e, size -= sizeof e) {
        memcpy(&e, data, sizeof e);
        bytes = apply(e, pack, bytes);
    }

    bool is_sound = bytes == sound_bytes && memcmp(pack, sound, bytes) == 0;
    moe_place places[PLACES];
    moe_error err = {""};
    moe_open_pack opened;
    if (moe_pack_open(&experts, as_file(pack, bytes, bytes), &opened, places, &err) != MOE_OK) {
        REQUIRE(!is_sound && opened.file.fd < 0 && err.message[0]);
        return 0;
    }
    REQUIRE(bytes == sound_bytes && memcmp(pack, sound, sizeof(moe_pack_header)) == 0);
    verify(places, pack, is_sound);
    close(opened.file.fd);
    return 0;
}
