! solver.c in Fortran.
program solver
  use iso_c_binding, only: c_int
  implicit none
  include 'mpif.h'
  interface
    integer(c_int) function usleep(time) bind(c)
      import c_int
      integer(c_int), value :: time
    end function
  end interface
  integer, parameter :: steps = 12, save_every = 4, pause_at = 6
  integer :: rank, ranks, error, step, value(1), left(1), total(1), saved(64)
  logical :: has_file, go(1)

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  step = 0
  value = rank + 1
  go = .false.
  inquire (file='restart', exist=has_file)
  if (has_file) then
    open (10, file='restart', action='read')
    read (10, *) step, saved(1:ranks)
    close (10)
    value = saved(rank + 1)
  end if
  if (rank == 0) print '(a, i0)', 'from step ', step
  flush (6)
  do while (step < steps)
    call MPI_Sendrecv(value, 1, MPI_INTEGER, mod(rank + 1, ranks), 0, left, 1, MPI_INTEGER, &
                      mod(rank + ranks - 1, ranks), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
    value = mod(31*value + left + step, 1000003)
    call MPI_Allreduce(value, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
    step = step + 1
    if (mod(step, save_every) == 0 .and. step < steps) then
      call MPI_Gather(value, 1, MPI_INTEGER, saved, 1, MPI_INTEGER, 0, MPI_COMM_WORLD, error)
      if (rank == 0) then
        open (10, file='restart.new', status='replace')
        write (10, *) step, saved(1:ranks)
        close (10)
        call rename('restart.new', 'restart')
      end if
    end if
    do while (step == pause_at .and. .not. go(1))
      error = usleep(50000)
      inquire (file='go', exist=go(1))
      call MPI_Bcast(go, 1, MPI_LOGICAL, 0, MPI_COMM_WORLD, error)
    end do
  end do
  if (rank == 0) print '(a, i0)', 'sum ', total
  call MPI_Finalize(error)
end program
