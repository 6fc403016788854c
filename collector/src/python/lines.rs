//! The three forms of CPython's line tables.

/// From each offset in the bytecode on, the line, in order.
pub type Lines = Vec<(u32, Option<u32>)>;

/// Six bits a byte, the lowest first.
fn varint(bytes: &mut &[u8]) -> Option<u32> {
    let mut value = 0;
    for shift in (0..32).step_by(6) {
        let byte = *bytes.split_off_first()?;
        value |= u32::from(byte & 0x3f) << shift;
        if byte & 0x40 == 0 {
            break;
        }
    }
    Some(value)
}

fn signed_varint(bytes: &mut &[u8]) -> Option<i32> {
    varint(bytes).map(|value| if value & 1 == 1 { -((value >> 1) as i32) } else { (value >> 1) as i32 })
}

/// The next range's length in bytes, and its change of line; None for that if it has no line.
fn next_range(minor: u8, table: &mut &[u8]) -> Option<(u32, Option<i32>)> {
    if minor <= 10 {
        let [length, change] = *table.split_off(..2)?.first_chunk()?;
        return Some((length.into(), Some((change as i8).into()).filter(|&change| minor < 10 || change != -128)));
    }
    let lead = *table.split_off_first()?;
    let change = match lead >> 3 & 15 {
        kind @ 10..=12 => Some(i32::from(kind) - 10),
        13 | 14 => Some(signed_varint(table)?),
        15 => None,
        _ => Some(0),
    };
    // Only an entry's first byte has its top bit set. The rest are columns.
    *table = &table[table.iter().position(|byte| byte & 0x80 != 0).unwrap_or(table.len())..];
    Some((2 * (u32::from(lead & 7) + 1), change))
}

pub fn decode(minor: u8, first_line: u32, mut table: &[u8]) -> Lines {
    let (mut lines, mut offset, mut line) = (vec![(0, Some(first_line))], 0u32, first_line);
    while let Some((length, change)) = next_range(minor, &mut table) {
        let end = offset.saturating_add(length);
        line = line.wrapping_add_signed(change.unwrap_or(0));
        // Before 3.10 a change of line comes after its range.
        lines.push((if minor < 10 { end } else { offset }, change.map(|_| line)));
        offset = end;
    }
    lines.dedup_by_key(|(_, line)| *line);
    lines
}

pub fn line_at(lines: &Lines, offset: u32) -> Option<u32> {
    lines[..lines.partition_point(|(start, _)| *start <= offset)].last()?.1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_gives_the_same_lines() {
        // Line 11 for 4 bytes, then line 9.
        for (minor, table) in [(9, &[0, 1, 4, 0xfe][..]), (10, &[4, 1, 2, 0xfe]), (11, &[0xd9, 4, 9, 0xe8, 5])] {
            let lines = decode(minor, 10, table);
            assert_eq!([0, 2, 4].map(|offset| line_at(&lines, offset)), [Some(11), Some(11), Some(9)], "3.{minor}");
        }
    }
}
