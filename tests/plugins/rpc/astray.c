/* Preloaded, it aims every queue pair at one that is not there: RDMA comes up, and carries nothing.
 */
#include <infiniband/verbs.h>

#include <dlfcn.h>

__attribute__((visibility("default"))) int ibv_modify_qp(struct ibv_qp *qp,
                                                         struct ibv_qp_attr *attr, int attr_mask) {
    int (*real)(struct ibv_qp *, struct ibv_qp_attr *, int) = NULL;
    *(void **)&real = dlsym(dlopen("libibverbs.so.1", RTLD_NOW), "ibv_modify_qp");
    if (attr_mask & IBV_QP_DEST_QPN) {
        attr->dest_qp_num += 1000;
    }
    return real(qp, attr, attr_mask);
}
