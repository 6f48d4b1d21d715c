//! `#[derive(Tree)]`. Use it through the `tracelo` crate.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::{
    Data, DeriveInput, Error, Field, Fields, Generics, Ident, Token, Type, parse_macro_input, parse_quote,
};

/// Implements `Tree` for a struct or an enum whose fields are trees.
///
/// A field marked `#[tree(static)]` is a setting instead: it must be `Clone + Hash`, and it is part of the
/// tree's structure. Settings are compared with `PartialEq` where they have it.
#[proc_macro_derive(Tree, attributes(tree))]
pub fn derive_tree(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    expand(parse_macro_input!(input)).unwrap_or_else(Error::into_compile_error).into()
}

fn expand(mut input: DeriveInput) -> syn::Result<TokenStream> {
    let variants: Vec<(TokenStream, &Fields)> = match &input.data {
        Data::Struct(data) => vec![(quote!(Self), &data.fields)],
        Data::Enum(data) => {
            let variants = data.variants.iter().map(|variant| (&variant.ident, &variant.fields));
            variants.map(|(name, fields)| (quote!(Self::#name), fields)).collect()
        }
        Data::Union(_) => return Err(Error::new_spanned(&input.ident, "a union cannot be a tree")),
    };
    let [mut visits, mut rebuilds, mut structures, mut settings, mut nestings, mut namings, mut comparisons] =
        <[Vec<TokenStream>; 7]>::default();
    let mut filled = quote!(::core::option::Option::None);
    for (tag, (path, fields)) in variants.iter().enumerate() {
        let members: Vec<_> = fields.members().collect();
        let names: Vec<_> = (0..members.len()).map(|index| format_ident!("field_{index}")).collect();
        let others: Vec<_> = (0..members.len()).map(|index| format_ident!("other_{index}")).collect();
        let [mut visit, mut rebuild, mut structure, mut setting, mut parts, mut naming, mut comparison] =
            <[Vec<TokenStream>; 7]>::default();
        for (position, (field, name)) in fields.iter().zip(&names).enumerate() {
            let other = &others[position];
            if is_static(field)? {
                comparison.push(quote!((&&::tracelo::probe::Probe(#name)).differs(#other)));
                rebuild.push(quote!(::core::clone::Clone::clone(#name)));
                structure.push(quote!(::core::hash::Hash::hash(#name, &mut state);));
                setting.push(keep_setting(name, &field.ty, &input.generics));
            } else {
                comparison.push(quote!(::tracelo::Tree::settings_differ(#name, #other)));
                visit.push(quote!(::tracelo::Tree::visit(#name, visit);));
                rebuild.push(quote!(::tracelo::Tree::rebuild(#name, leaf)));
                structure.push(quote!(::tracelo::Tree::structure(#name, state);));
                setting.push(quote!(::tracelo::Tree::static_fields(#name, fields);));
                let key = field.ident.as_ref().map(|it| it.unraw().to_string());
                let label = key.clone().unwrap_or(position.to_string());
                naming.push(quote!(add(#label, ::tracelo::Tree::leaf_names(#name));));
                let part = quote!(::tracelo::Tree::to_nested(#name));
                let entry = key.map(|key| quote!((::std::string::String::from(#key), #part)));
                parts.push(entry.unwrap_or(part));
            }
        }
        if variants.len() == 1 && visit.len() == members.len() {
            filled = quote!(::core::option::Option::Some(#path { #(#members: ::tracelo::Tree::filled_with(leaf)?),* }));
        }
        let pattern = quote!(#path { #(#members: #names),* });
        visits.push(quote!(#pattern => { #(#visit)* }));
        rebuilds.push(quote!(#pattern => #path { #(#members: #rebuild),* }));
        structures.push(quote!(#pattern => { state.write_usize(#tag); #(#structure)* }));
        settings.push(quote!(#pattern => { #(#setting)* }));
        comparisons.push(quote!((#pattern, #path { #(#members: #others),* }) => false #(|| #comparison)*));
        namings.push(quote!(#pattern => { #(#naming)* }));
        let container = if let Fields::Named(_) = fields { quote!(Dict) } else { quote!(List) };
        nestings.push(
            quote!(#pattern => ::tracelo::Nested::#container(::core::convert::From::from([#(#parts),*]))),
        );
    }

    input.generics.type_params_mut().for_each(|param| param.bounds.push(parse_quote!(::tracelo::Tree)));
    let (name, (generics, arguments, bounds)) = (&input.ident, input.generics.split_for_impl());
    Ok(quote! {
        #[automatically_derived]
        #[allow(unused_imports, unused_variables, unused_mut, unreachable_patterns)]
        impl #generics ::tracelo::Tree for #name #arguments #bounds {
            fn visit<'leaf>(&'leaf self, visit: &mut dyn FnMut(&'leaf ::tracelo::Array)) {
                match self { #(#visits)* }
            }

            fn rebuild(&self, leaf: &mut dyn FnMut(&::tracelo::Array) -> ::tracelo::Array) -> Self {
                match self { #(#rebuilds),* }
            }

            fn structure(&self, mut state: &mut dyn ::core::hash::Hasher) {
                match self { #(#structures)* }
            }

            fn static_fields(&self, fields: &mut ::tracelo::StaticFields) {
                use ::tracelo::probe::Keep as _;
                match self { #(#settings)* }
            }

            fn settings_differ(&self, other: &Self) -> bool {
                use ::tracelo::probe::Differs as _;
                match (self, other) { #(#comparisons,)* _ => true }
            }

            fn leaf_names(&self) -> ::std::vec::Vec<::std::string::String> {
                let mut names = ::std::vec::Vec::<::std::string::String>::new();
                let mut add = |label: &str, inner: ::std::vec::Vec<::std::string::String>| for name in inner {
                    names.push(if name.is_empty() { label.into() } else { ::std::format!("{}.{}", label, name) });
                };
                match self { #(#namings)* }
                names
            }

            fn to_nested(&self) -> ::tracelo::Nested {
                match self { #(#nestings),* }
            }

            fn filled_with(leaf: &::tracelo::Array) -> ::core::option::Option<Self> {
                #filled
            }
        }
    })
}

/// Generates the statement that keeps a setting for later comparison. A setting whose type may borrow is not copied,
/// since a trace could outlive it.
fn keep_setting(name: &Ident, ty: &Type, generics: &Generics) -> TokenStream {
    fn mentions(tokens: TokenStream, names: &[&Ident]) -> bool {
        tokens.into_iter().any(|token| match token {
            TokenTree::Ident(ident) => names.contains(&&ident),
            TokenTree::Group(group) => mentions(group.stream(), names),
            TokenTree::Punct(_) | TokenTree::Literal(_) => false,
        })
    }
    let lifetimes = generics.lifetimes().map(|param| &param.lifetime.ident);
    let params: Vec<&Ident> = lifetimes.chain(generics.type_params().map(|param| &param.ident)).collect();
    let borrows = |ty: &Type| mentions(ty.to_token_stream(), &params);
    let probe = match ty {
        _ if !borrows(ty) => quote!(&&&&::tracelo::probe::Probe(#name)),
        Type::Reference(reference) if !borrows(&reference.elem) => {
            quote!(&&&&::tracelo::probe::Probe(&**#name))
        }
        _ => quote!(&&::tracelo::probe::Probe(#name)),
    };
    quote!((#probe).keep(fields);)
}

fn is_static(field: &Field) -> syn::Result<bool> {
    let attribute = field.attrs.iter().find(|attribute| attribute.path().is_ident("tree"));
    attribute.map_or(Ok(false), |attribute| attribute.parse_args::<Token![static]>().map(|_| true))
}
