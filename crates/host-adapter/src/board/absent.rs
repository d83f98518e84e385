//! What stands in the board's place in a build without the `board` feature.

use crate::{Error, Flow};

#[derive(Default)]
pub(crate) struct Slot(());

impl Slot {
    pub(crate) async fn close(&self) -> Result<(), Error> {
        Ok(())
    }
}

impl Flow {
    pub(crate) async fn take_board_if_hosted(&self) -> Result<(), Error> {
        Ok(())
    }
}
