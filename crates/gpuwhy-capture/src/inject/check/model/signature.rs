//! What a kernel's parameters point at, from its mangled name. Memory has no types, but `float*` says what it holds.

use super::tensor::Element;

/// For each parameter that is a pointer: its position, and its elements' type if that is a floating-point one.
pub fn pointers(mangled: &str) -> Vec<(usize, Option<Element>)> {
    let demangled = cpp_demangle::Symbol::new(mangled).ok().and_then(|symbol| symbol.demangle().ok());
    let Some(text) = demangled.as_deref().and_then(|text| text.strip_suffix(')')) else { return Vec::new() };
    // From the end, since the function's own name may hold brackets and commas too.
    let (mut depth, mut end, mut parameters) = (0, text.len(), Vec::new());
    for (at, character) in text.char_indices().rev() {
        match character {
            ',' | '(' if depth == 0 => parameters.insert(0, &text[at + 1..std::mem::replace(&mut end, at)]),
            ')' | '>' | '}' => depth += 1,
            '(' | '<' | '{' => depth -= 1,
            _ => {}
        }
        if character == '(' && end == at {
            break;
        }
    }
    // A pack or a type that depends on another may stand for any number of parameters.
    let known =
        parameters.into_iter().take_while(|parameter| !parameter.contains("...") && !parameter.trim().is_empty());
    let pointer = |(position, parameter): (usize, &str)| {
        let words = parameter.split(' ').filter(|word| !["", "const", "volatile", "restrict"].contains(word));
        let name = Vec::from_iter(words).concat().replace("const*", "*").replace("volatile*", "*");
        let element = match name.strip_suffix('*')? {
            "double" | "double2" | "double3" | "double4" => Some(Element::Float64),
            "float" | "float2" | "float3" | "float4" => Some(Element::Float32),
            "__half" | "__half2" | "c10::Half" => Some(Element::Float16),
            "__nv_bfloat16" | "__nv_bfloat162" | "c10::BFloat16" => Some(Element::Bfloat16),
            "__nv_fp8_e5m2" => Some(Element::E5m2),
            "__nv_fp8_e4m3" => Some(Element::E4m3),
            _ => None,
        };
        Some((position, element))
    };
    known.enumerate().filter_map(pointer).collect()
}

#[cfg(test)]
mod tests {
    use super::Element::*;
    use super::pointers;

    #[test]
    fn pointers_are_found_by_position_among_other_parameters() {
        assert_eq!(pointers("_Z5twicePKfPfi"), [(0, Some(Float32)), (1, Some(Float32))]);
        assert_eq!(pointers("_Z4stepI6__halfEvSt4pairIiiEPT_Pi"), [(1, Some(Float16)), (2, None)]);
        assert_eq!(pointers("_ZN12_GLOBAL__N_14fillEiPdPPf"), [(1, Some(Float64)), (2, None)]);
        assert_eq!([pointers("triton_poi_0"), pointers("_Z4nonev")], [[], []]);
    }
}
