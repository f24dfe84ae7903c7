/* The calls that ULFM adds to MPI. Their error classes are in mpi.h. */
#ifndef ULFM_MPI_EXT_H
#define ULFM_MPI_EXT_H

#include "mpi.h"

#ifdef __cplusplus
extern "C" {
#endif

int MPIX_Comm_revoke(MPI_Comm comm);
int MPIX_Comm_is_revoked(MPI_Comm comm, int *flag);
int MPIX_Comm_agree(MPI_Comm comm, int *flag);
int MPIX_Comm_iagree(MPI_Comm comm, int *flag, MPI_Request *request);
int MPIX_Comm_shrink(MPI_Comm comm, MPI_Comm *newcomm);
int MPIX_Comm_ishrink(MPI_Comm comm, MPI_Comm *newcomm, MPI_Request *request);
int MPIX_Comm_get_failed(MPI_Comm comm, MPI_Group *failed);
int MPIX_Comm_ack_failed(MPI_Comm comm, int count, int *acknowledged);
int MPIX_Comm_failure_ack(MPI_Comm comm);
int MPIX_Comm_failure_get_acked(MPI_Comm comm, MPI_Group *acknowledged);

/* What programs test to see whether they have these calls. */
#define OMPI_HAVE_MPI_EXT_FTMPI 1

/* Older spellings. */
#define OMPI_Comm_revoke MPIX_Comm_revoke
#define OMPI_Comm_is_revoked MPIX_Comm_is_revoked
#define OMPI_Comm_agree MPIX_Comm_agree
#define OMPI_Comm_iagree MPIX_Comm_iagree
#define OMPI_Comm_shrink MPIX_Comm_shrink
#define OMPI_Comm_ishrink MPIX_Comm_ishrink
#define OMPI_Comm_get_failed MPIX_Comm_get_failed
#define OMPI_Comm_ack_failed MPIX_Comm_ack_failed
#define OMPI_Comm_failure_ack MPIX_Comm_failure_ack
#define OMPI_Comm_failure_get_acked MPIX_Comm_failure_get_acked

#ifdef __cplusplus
}
#endif

#endif
