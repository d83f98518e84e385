//! Columns that line up.

use anstyle::Style;
use anyhow::Result;
use flowledger::escape;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::output::Output;

const GAP: usize = 2;
/// A longer cell is not cut for this, but pushes the rest of its own row along.
const PADDED_WIDTH_MAX: usize = 100;
const SQUEEZED_WIDTH_MIN: usize = 24;

/// Styled pieces of text, escaped.
#[derive(Default)]
pub(crate) struct Cell {
    pieces: Vec<(Style, String)>,
    width: usize,
    is_right_aligned: bool,
    /// Whether it is alone in its row, and belongs to no column.
    is_spanning: bool,
}

impl Cell {
    pub(crate) fn new(style: Style, text: impl AsRef<str>) -> Self {
        Self::default().then(style, text)
    }

    pub(crate) fn then(mut self, style: Style, text: impl AsRef<str>) -> Self {
        let text = escape(text.as_ref()).into_owned();
        self.width += text.width();
        self.pieces.push((style, text));
        self
    }

    pub(crate) fn right(self) -> Self {
        Self { is_right_aligned: true, ..self }
    }

    fn cut_to(&mut self, width_max: usize) {
        if self.width <= width_max {
            return;
        }
        let (mut room, mut is_cut) = (width_max - 1, false);
        for (_, text) in &mut self.pieces {
            text.retain(|letter| {
                let left = room.checked_sub(letter.width().unwrap_or(0)).filter(|_| !is_cut);
                (room, is_cut) = (left.unwrap_or(room), left.is_none());
                !is_cut
            });
        }
        self.pieces.push((super::DIM, "…".into()));
        self.width = width_max - room;
    }
}

/// Rows that are printed together.
pub(crate) struct Table {
    rows: Vec<Vec<Cell>>,
    /// The column that gives way when a terminal is too narrow.
    elastic: Option<usize>,
}

impl Table {
    pub(crate) fn new(elastic: Option<usize>) -> Self {
        Self { rows: Vec::new(), elastic }
    }

    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item = Cell>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// Adds a line that does not affect the widths of the columns.
    pub(crate) fn add_spanning_row(&mut self, cell: Cell) {
        self.row([Cell { is_spanning: true, ..cell }]);
    }

    pub(crate) fn print(mut self, out: &mut Output) -> Result<()> {
        let mut widths = vec![0; self.rows.iter().map(Vec::len).max().unwrap_or(0)];
        let cells = self.rows.iter().flat_map(|row| row.iter().enumerate());
        for (column, cell) in cells.filter(|(_, cell)| !cell.is_spanning) {
            widths[column] = cell.width.max(widths[column]);
        }
        if let Some((column, screen)) = self.elastic.zip(out.width()).filter(|_| !widths.is_empty())
        {
            let others = widths.iter().sum::<usize>() - widths[column] + GAP * (widths.len() - 1);
            let room = screen.saturating_sub(others).max(SQUEEZED_WIDTH_MIN);
            widths[column] = widths[column].min(room);
            let cells = self.rows.iter_mut().filter_map(|row| row.get_mut(column));
            cells.filter(|cell| !cell.is_spanning).for_each(|cell| cell.cut_to(room));
        }
        for row in &self.rows {
            let line = line(row, &widths, out);
            out.line(line)?;
        }
        Ok(())
    }
}

fn line(row: &[Cell], widths: &[usize], out: &Output) -> String {
    let (mut line, mut owed) = (String::new(), 0);
    for (cell, width) in row.iter().zip(widths).filter(|(_, width)| **width > 0) {
        let slack = PADDED_WIDTH_MAX.min(*width).saturating_sub(cell.width);
        let (before, after) = if cell.is_right_aligned { (slack, 0) } else { (0, slack) };
        owed += before;
        for (style, text) in cell.pieces.iter().filter(|(_, text)| !text.is_empty()) {
            line.extend(std::iter::repeat_n(' ', std::mem::take(&mut owed)));
            line += &out.paint(*style, text);
        }
        owed += after + GAP;
    }
    line
}
