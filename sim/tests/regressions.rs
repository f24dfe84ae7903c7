//! Orders of events that once broke a promise.

use std::cell::RefCell;

use ulfm_core::{Comm, Result};
use ulfm_respawn::repair;
use ulfm_sim::{Simulation, crash};

#[test]
fn a_root_that_dies_as_it_returns_from_shrink_has_the_survivors_group() {
    let sizes = RefCell::new(Vec::new());
    let program = async |world: Comm| -> Result<()> {
        let survivors = world.shrink().await?;
        sizes.borrow_mut().push(survivors.size());
        if world.rank() == 0 {
            crash();
        }
        Ok(())
    };
    Simulation::new(3).explore(100, program, |_| assert_eq!(sizes.take(), [3; 3])).unwrap();
}
