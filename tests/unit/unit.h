/* cmocka, after the headers that it needs first. */
#ifndef MOE_TESTS_UNIT_H
#define MOE_TESTS_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* Starts a test that has no fixture. */
#define MOE_TEST(name) static void name(void **state __attribute__((unused)))

#endif
