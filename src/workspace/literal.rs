//! A whole file as a hunk of a git binary patch: zlib, in lines of base 85. git would hold several
//! copies of the file to write or read one; this streams.

use std::io::{self, BufRead, Read, Write};

use flate2::Compression;
use flate2::{read, write};

const DIGITS: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
/// A line starts with the letter at the place of its number of bytes.
const LENGTHS: &[u8; 52] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

pub fn write(content: impl Read, size: u64, output: &mut impl Write) -> io::Result<()> {
    writeln!(output, "literal {size}")?;
    write_lines(content, output)
}

/// The same for the instructions that make the file from another.
pub fn write_delta(delta: &[u8], output: &mut impl Write) -> io::Result<()> {
    writeln!(output, "delta {}", delta.len())?;
    write_lines(delta, output)
}

fn write_lines(content: impl Read, output: &mut impl Write) -> io::Result<()> {
    let mut packed = io::BufReader::new(read::ZlibEncoder::new(content, Compression::fast()));
    let (mut bytes, mut line) = (Vec::new(), [0; 67]);
    while packed.by_ref().take(LENGTHS.len() as u64).read_to_end(&mut bytes)? > 0 {
        line[0] = LENGTHS[bytes.len() - 1];
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        let mut end = 1;
        for group in bytes.as_chunks::<4>().0 {
            let mut number = u32::from_be_bytes(*group);
            for place in (end..end + 5).rev() {
                line[place] = DIGITS[(number % 85) as usize];
                number /= 85;
            }
            end += 5;
        }
        line[end] = b'\n';
        output.write_all(&line[..=end])?;
        bytes.clear();
    }
    writeln!(output)
}

/// Reads the lines that follow `literal SIZE`, up to the empty one.
pub fn read(input: &mut impl BufRead, size: u64, output: impl Write) -> io::Result<()> {
    let corrupt = || io::Error::new(io::ErrorKind::InvalidInput, "corrupt binary patch");
    let mut values = [None; 256];
    for (value, digit) in (0u64..).zip(DIGITS) {
        values[usize::from(*digit)] = Some(value);
    }
    let mut unpacked = write::ZlibDecoder::new(output);
    let (mut line, mut bytes) = (Vec::new(), Vec::new());
    while input.read_until(b'\n', &mut line)? > 0
        && let Some((length, digits)) = line.trim_ascii_end().split_first()
    {
        let length = LENGTHS.iter().position(|letter| letter == length).ok_or_else(corrupt)? + 1;
        for group in digits.as_chunks::<5>().0 {
            let mut number = 0;
            for digit in group {
                number = number * 85 + values[usize::from(*digit)].ok_or_else(corrupt)?;
            }
            bytes.extend(u32::try_from(number).map_err(|_| corrupt())?.to_be_bytes());
        }
        unpacked.write_all(bytes.get(..length).ok_or_else(corrupt)?)?;
        if unpacked.total_out() > size {
            return Err(corrupt());
        }
        line.clear();
        bytes.clear();
    }
    unpacked.flush()?;
    if unpacked.total_out() == size { Ok(()) } else { Err(corrupt()) }
}
