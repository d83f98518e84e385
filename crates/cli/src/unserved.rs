//! Changing a board that no `serve` has.

use flowledger::{
    Error, Flow, Storage,
    board::{BOARD_DIR, Board, BoardOptions},
};

/// Opens the board for as long as `work` takes.
pub(crate) async fn with_board<T, F: Future<Output = T>>(
    storage: Storage,
    options: BoardOptions,
    work: impl FnOnce(Board) -> F,
) -> Result<T, Error> {
    if storage.fleet().is_some() {
        // The board can be free while other hosts own the workflows.
        let board = Board::open(storage.place(BOARD_DIR), options).await?;
        let done = work(board.clone()).await;
        board.shutdown().await?;
        return Ok(done);
    }
    let flow = Flow::builder(storage).resume().briefly().board(options).open().await?;
    let done = async { Ok(work(flow.board().await?).await) }.await;
    flow.shutdown().await?;
    done
}
