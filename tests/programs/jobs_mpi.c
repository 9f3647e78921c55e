/* Rank N holds N + 1 times 16 MiB on what it knows as GPU 0, while all the others hold theirs. */
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

/* Open MPI's interface, whose header would bring a Fortran compiler with it. */
extern char ompi_mpi_comm_world[];
int MPI_Init(int *count, char ***words), MPI_Finalize(void);
int MPI_Comm_rank(void *group, int *rank), MPI_Barrier(void *group);

int main(int count, char **words) {
    int rank;
    void *block;
    if (MPI_Init(&count, &words) || MPI_Comm_rank(ompi_mpi_comm_world, &rank)) return 1;
    setenv("CUDA_VISIBLE_DEVICES", rank % 2 ? "0" : "1", 1);
    if (cudaMalloc(&block, (size_t)(rank + 1) << 24)) return 1;
    MPI_Barrier(ompi_mpi_comm_world);
    cudaFree(block);
    return MPI_Finalize();
}
