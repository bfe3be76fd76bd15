//! `mgpu layout`.

mod picture;

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use mgpu::Element;
use mgpu::command::{self, Files};
use mgpu::formats::Format;
use mgpu_dialect::attributes::LayoutName;
use mgpu_layout::{Host, Layout, MAX_RANK, PanelLayout, Swizzle, flatten};

use self::picture::{Cell, Picture};
use crate::failure::Failure;

const MAX_ELEMENTS: i64 = 1 << 16;

#[derive(clap::Args)]
pub struct Flags {
    /// The extents, such as 64x16
    #[arg(value_parser = parse_shape)]
    shape: ::std::vec::Vec<i64>,
    /// `strided<V>`, `wgmma` or `lanes<...>` [default: the layout of a tile that nothing else decides]
    #[arg(value_parser = parse_layout, conflicts_with = "shared")]
    layout: Option<LayoutName>,
    /// Show the banks of a shared buffer of this element type, in place of lanes and registers
    #[arg(long, value_name = "TYPE", value_parser = parse_element)]
    shared: Option<Element>,
    /// The buffer's `#mgpu.swizzle`, in bytes
    #[arg(long, value_name = "UNIT,PERIOD", value_parser = parse_swizzle, requires = "shared")]
    swizzle: Option<Swizzle>,
    /// The buffer's `tiling`: the bytes of each row in a panel, as TMA and the tensor cores want it
    #[arg(long, value_name = "BYTES", requires = "shared", conflicts_with = "swizzle")]
    tiling: Option<u16>,
    /// Write a picture in place of the text; `-` for standard output
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

fn parse_shape(text: &str) -> Result<Vec<i64>, String> {
    let extents = text.split('x').map(|extent| extent.parse().ok().filter(|&extent: &i64| extent > 0));
    let shape = extents.collect::<Option<Vec<_>>>().filter(|shape| shape.len() <= MAX_RANK);
    shape.ok_or_else(|| format!("expected up to {MAX_RANK} positive extents, such as 64x16"))
}

fn parse_layout(text: &str) -> Result<LayoutName, String> {
    text.parse::<LayoutName>().map_err(|error| error.0)
}

fn parse_element(text: &str) -> Result<Element, String> {
    let found = Element::ALL.into_iter().find(|element| element.name() == text);
    found.ok_or_else(|| format!("expected one of {}", Element::ALL.map(Element::name).join(", ")))
}

fn parse_swizzle(text: &str) -> Result<Swizzle, &'static str> {
    let number = |text: &str| text.trim().parse().ok();
    let swizzle = text.split_once(',').and_then(|(unit, period)| Swizzle::new(number(unit)?, number(period)?));
    swizzle.ok_or("expected two powers of two, such as 16,128: a unit of 4 to 64 bytes, and a period from 128")
}

pub fn show(flags: &Flags) -> Result<(), Failure> {
    let picture = draw(flags).map_err(|problem| Failure::in_file(Path::new("<command line>"), problem))?;
    if let Some(path) = &flags.svg {
        return Ok(Files::default().output(path, Format::Svg, "the picture")?.write(picture.to_svg().as_bytes())?);
    }
    let coloured = std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|set| set.is_empty());
    Ok(command::print(&picture.to_text(coloured))?)
}

fn draw(flags: &Flags) -> Result<Picture, String> {
    let spelt = flags.shape.iter().map(i64::to_string).collect::<Vec<_>>().join("x");
    if flags.shape.iter().fold(1, |count: i64, &extent| count.saturating_mul(extent)) > MAX_ELEMENTS {
        return Err(format!("{spelt} has more than the {MAX_ELEMENTS} elements that can be shown; show a part of it"));
    }
    match flags.shared {
        Some(element) => banks(flags, &spelt, element),
        None => registers(flags, &spelt),
    }
}

fn registers(Flags { shape, layout: name, .. }: &Flags, spelt: &str) -> Result<Picture, String> {
    let name = name.clone().unwrap_or_else(|| LayoutName::from(&Layout::default_for(shape)));
    let layout = name.resolve(shape).map_err(|why| format!("`{name}` does not fit {spelt}: {why}"))?;
    let (registers, order) = (layout.registers(), name.register_order(&layout));
    let mut numbers = vec![0; order.len()];
    order.into_iter().enumerate().for_each(|(number, register)| numbers[register] = number);

    let mut legend = format!("Each cell is lane:register. Registers in each lane: {}.", numbers.len());
    if layout.copy_mask() != 0 {
        legend += &format!(" Lanes that differ only in the bits {:#b} hold copies.", layout.copy_mask());
    }
    Ok(Picture::new(format!("{spelt} in {name}"), legend, shape, |at| {
        let flat = [flatten(&Host, shape, at)];
        let (lane, offset) = layout.locate(&Host, if layout.shape() == shape { at } else { &flat });
        let register = numbers[registers.find(&offset).expect("every element has a register")];
        // A hue for each warp, and a shade for each lane that differs from its neighbours'.
        Cell { label: format!("{lane}:{register}"), hue: lane / 32 * 3, shade: (lane + lane / 4) % 4 }
    }))
}

fn banks(Flags { shape, swizzle, tiling, .. }: &Flags, spelt: &str, element: Element) -> Result<Picture, String> {
    let bits = i64::from(element.stored_bits());
    let tiled = |panel: u16| {
        PanelLayout::new(shape, bits, panel.into()).ok_or_else(|| {
            let rule = "a panel has 16, 32, 64 or 128 bytes, and needs a multiple of 8 rows, each of whole panels";
            format!("a tiling of {panel} does not fit {spelt}x{element}: {rule}")
        })
    };
    let order = match (swizzle, tiling) {
        (Some(swizzle), _) => format!("with #mgpu.swizzle<{}, {}>", swizzle.unit(), swizzle.period()),
        (_, Some(panel)) => format!("with tiling {panel}"),
        _ => "in plain order".into(),
    };
    let (tiling, title) = (tiling.map(tiled).transpose()?, format!("{spelt}x{element} in shared memory, {order}"));
    Ok(Picture::new(title, "Each cell is the bank of the element's first byte.".into(), shape, |at| {
        let plain = tiling.as_ref().map_or(flatten(&Host, shape, at) * bits / 8, |tiling| tiling.offset(&Host, at));
        let bank = swizzle.map_or(plain, |swizzle| swizzle.apply(&Host, plain)) / 4 % 32;
        Cell { label: bank.to_string(), hue: bank / 4 * 3 / 2, shade: bank % 4 }
    }))
}
