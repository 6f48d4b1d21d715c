//! A text picture of how an array is split.

use std::collections::BTreeMap;

use crate::frontend::common::*;

impl Array {
    /// Draws a vector or a matrix as a table, with the ids of the devices that hold each part.
    ///
    /// ```text
    /// +-----+-----+
    /// | 0,1 | 2,3 |
    /// +-----+-----+
    /// ```
    #[track_caller]
    pub fn visualize_sharding(&self) -> Result<String> {
        let placed = self.placed()?;
        let mut rows = BTreeMap::<usize, BTreeMap<usize, Vec<String>>>::new();
        let blocks = placed.sharding.indices(&placed.ty.shape)?;
        for (block, device) in blocks.iter().zip(placed.sharding.devices()) {
            let (row, column) = match &block[..] {
                [columns] => (0, columns.start),
                [rows, columns] => (rows.start, columns.start),
                _ => return Err(invalid!("only a vector or a matrix can be drawn, not a {}", placed.ty)),
            };
            rows.entry(row).or_default().entry(column).or_default().push(device.id().to_string());
        }
        let rows: Vec<Vec<String>> =
            rows.values().map(|row| row.values().map(|ids| ids.join(",")).collect()).collect();
        let width = rows.iter().flatten().map(String::len).max().unwrap_or(0);
        let rule = |cells: usize| format!("+{}", "-".repeat(width + 2)).repeat(cells) + "+\n";
        let mut picture = rule(rows[0].len());
        for row in rows {
            picture.extend(row.iter().map(|ids| format!("| {ids:^width$} ")));
            picture += &format!("|\n{}", rule(row.len()));
        }
        Ok(picture)
    }
}
