pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

add_library(moe_text STATIC bpe.c merge.c patterns.c pretokenizer.c sampler.c spm.c table.c tokenize.c tokens.c utf8.c
                            vocab.c)
target_link_libraries(moe_text PUBLIC moe_gguf PRIVATE PkgConfig::PCRE2 PkgConfig::UTF8PROC)
