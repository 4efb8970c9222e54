/* Preloaded into a rank, it prints how many messages that has sent and received when it calls MPI_Finalize. */
#include <mpi.h>
#include <stdio.h>

static int sent, received;

int MPI_Isend(const void *data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm, MPI_Request *request)
{
    sent++;
    return PMPI_Isend(data, count, type, peer, tag, comm, request);
}

int MPI_Irecv(void *data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm, MPI_Request *request)
{
    received++;
    return PMPI_Irecv(data, count, type, peer, tag, comm, request);
}

int MPI_Recv(void *data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm, MPI_Status *status)
{
    received++;
    return PMPI_Recv(data, count, type, peer, tag, comm, status);
}

int MPI_Finalize(void)
{
    fprintf(stderr, "sent %d, received %d\n", sent, received);
    return PMPI_Finalize();
}
