/* Which RDMA ports of two machines become rails. The addresses are only compared. */
#include "rpc-rdma/ports.h"
#include "tests/support/test.h"

#include <arpa/inet.h>
#include <stdio.h>

static rdma_addresses here;
static rdma_addresses there;
static rdma_pair pairs[RPC_MOST_RAILS];

static rdma_address *add(rdma_addresses *list, const char *device, const char *address,
                         uint32_t prefix_bits) {
    rdma_address *added = &list->items[list->count++];
    *added = (rdma_address){.port = 1, .prefix_bits = prefix_bits};
    ck_assert_int_eq(inet_pton(AF_INET6, address, added->gid), 1);
    snprintf(added->device, sizeof added->device, "%s", device);
    return added;
}

static void clear(void) {
    here.count = there.count = 0;
}

START_TEST(the_dialled_addresses_come_first_and_the_rest_pair_by_subnet) {
    add(&here, "a", "::ffff:192.0.2.1", 96 + 25);
    add(&here, "b", "::ffff:192.0.2.129", 96 + 25)->is_dialled = 1;
    add(&there, "b", "::ffff:192.0.2.130", 96 + 25)->is_dialled = 1;
    add(&there, "c", "::ffff:198.51.100.2", 96 + 24);
    add(&there, "a", "::ffff:192.0.2.2", 96 + 25);
    ck_assert_uint_eq(rdma_pair_addresses(&here, &there, 4, pairs), 2);
    ck_assert_mem_eq(pairs, ((rdma_pair[]){{1, 0}, {0, 2}}), 2 * sizeof *pairs);
    ck_assert_uint_eq(rdma_pair_addresses(&here, &there, 1, pairs), 1);
    ck_assert_uint_eq(pairs[0].own, 1);
}
END_TEST

START_TEST(a_port_with_two_addresses_is_one_rail) {
    add(&here, "a", "::ffff:192.0.2.1", 96 + 24);
    add(&here, "a", "2001:db8::1", 64);
    add(&there, "a", "2001:db8::2", 64);
    add(&there, "a", "::ffff:192.0.2.2", 96 + 24);
    ck_assert_uint_eq(rdma_pair_addresses(&here, &there, 4, pairs), 1);
}
END_TEST

START_TEST(other_subnets_pair_only_if_they_were_dialled) {
    rdma_address *own = add(&here, "a", "::ffff:192.0.2.1", 96 + 24);
    rdma_address *other = add(&there, "a", "::ffff:198.51.100.2", 96 + 24);
    ck_assert_uint_eq(rdma_pair_addresses(&here, &there, 4, pairs), 0);
    own->is_dialled = other->is_dialled = 1;
    ck_assert_uint_eq(rdma_pair_addresses(&here, &there, 4, pairs), 1);
}
END_TEST

void spk_add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, clear, NULL);
    tcase_add_test(tests, the_dialled_addresses_come_first_and_the_rest_pair_by_subnet);
    tcase_add_test(tests, a_port_with_two_addresses_is_one_rail);
    tcase_add_test(tests, other_subnets_pair_only_if_they_were_dialled);
}
