//! Reads directives, declarations and instructions, and lays out variables as it meets them.

use super::constant::{MAX_DEPTH, number};
use super::lexer::{Token, Tokens, unescape};
use super::{Files, Function, Module, Operand, Position, Scope, Statement, Symbol, Variable};
use crate::report::SimError;
use crate::space::Space;
use crate::types::Type;

pub(crate) fn parse(ptx: &str) -> Result<Module<'_>, SimError> {
    let mut tokens = Tokens::new(ptx);
    let module = Module { files: files(&mut tokens), scopes: vec![Scope::default()], ..Module::default() };
    let mut parser = Parser { tokens, module, scope: 0, source: None, used_bytes: None, param_bytes: 0 };
    match parser.module() {
        Ok(()) => Ok(parser.module),
        Err(message) => Err(parser.module.files.refuse(parser.position(), message)),
    }
}

/// `.file` comes last in LLVM's output, but any error before it needs the names.
fn files(tokens: &mut Tokens<'_>) -> Files {
    let mut files = Files::default();
    while tokens.peek() != Token::End {
        if tokens.take() == Token::Dotted("file")
            && let Ok(number) = tokens.count()
            && let Token::Text(name) = tokens.take()
        {
            files.0.insert(number, unescape(name));
        }
    }
    tokens.at = 0;
    files
}

struct Parser<'a> {
    tokens: Tokens<'a>,
    module: Module<'a>,
    scope: usize,
    source: Option<[u32; 3]>,
    used_bytes: Option<u32>,
    /// Of the entry being read.
    param_bytes: u64,
}

impl<'a> Parser<'a> {
    fn position(&self) -> Position {
        Position { ptx_line: self.tokens.line(), source: self.source }
    }

    fn module(&mut self) -> Result<(), String> {
        loop {
            match self.tokens.take() {
                Token::End => return Ok(()),
                Token::Dotted("version") => self.tokens.at += 1,
                Token::Dotted("target") => drop(self.separated(|parser| parser.tokens.name())?),
                Token::Dotted("address_size") => {
                    if self.tokens.count()? != 64 {
                        return Err("only `.address_size 64` is simulated".into());
                    }
                }
                Token::Dotted("visible" | "weak" | "common") => {}
                Token::Dotted("extern") => self.external()?,
                Token::Dotted("entry") => self.function(true)?,
                Token::Dotted("func") => self.function(false)?,
                Token::Dotted("section") => while !matches!(self.tokens.take(), Token::Mark('}') | Token::End) {},
                Token::Dotted(directive) => self.directive(directive)?,
                other => return Err(format!("expected a directive, found {other}")),
            }
        }
    }

    /// The directives that may stand both in a function and outside.
    fn directive(&mut self, directive: &str) -> Result<(), String> {
        match directive {
            "file" => drop(self.separated(|parser| {
                while matches!(parser.tokens.peek(), Token::Number(_) | Token::Text(_)) {
                    parser.tokens.at += 1;
                }
                Ok(())
            })?),
            "loc" => self.loc()?,
            "pragma" => self.pragma()?,
            "reg" => self.registers()?,
            "global" => self.variables(Space::Global)?,
            "const" => self.variables(Space::Const)?,
            "shared" => self.variables(Space::Shared)?,
            "local" | "param" => self.variables(Space::Local)?,
            _ => return Err(format!("unknown directive `.{directive}`")),
        }
        Ok(())
    }

    fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T, String>) -> Result<Vec<T>, String> {
        let mut items = vec![item(self)?];
        while self.tokens.eat(',') {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Items up to and including the mark `close`.
    fn closed<T>(&mut self, close: char, item: impl FnMut(&mut Self) -> Result<T, String>) -> Result<Vec<T>, String> {
        if self.tokens.eat(close) {
            return Ok(Vec::new());
        }
        let items = self.separated(item)?;
        self.tokens.expect(close)?;
        Ok(items)
    }

    fn loc(&mut self) -> Result<(), String> {
        let source = [self.tokens.count()?, self.tokens.count()?, self.tokens.count()?];
        // Line 0 marks code that LLVM merged from several lines. The line before it is the best guess.
        if source[1] != 0 {
            self.source = Some(source);
        }
        while self.tokens.eat(',') {
            match self.tokens.name()? {
                "inlined_at" => self.tokens.at += 3,
                _ => {
                    self.tokens.at += 1;
                    if self.tokens.eat('+') {
                        self.tokens.count()?;
                    }
                }
            }
        }
        Ok(())
    }

    fn pragma(&mut self) -> Result<(), String> {
        for token in self.closed(';', |parser| Ok(parser.tokens.take()))? {
            if let Token::Text(text) = token
                && let Some(mask) = text.strip_prefix("used_bytes_mask")
            {
                self.used_bytes = Some(number(mask.trim())?.bits(Type::B32)? as u32);
            }
        }
        Ok(())
    }

    fn declare(&mut self, name: &'a str, symbol: Symbol<'a>) -> Result<(), String> {
        match self.module.scopes[self.scope].names.insert(name, symbol) {
            None => Ok(()),
            Some(_) => Err(format!("`{name}` is declared twice; put inline assembly that declares names in braces")),
        }
    }

    fn registers(&mut self) -> Result<(), String> {
        let (ty, _) = self.element()?;
        self.closed(';', |parser| {
            let name = parser.tokens.name()?;
            if !parser.tokens.eat('<') {
                return parser.declare(name, Symbol::Register(ty));
            }
            let count = parser.tokens.count()?;
            parser.module.scopes[parser.scope].register_ranges.insert(name, (ty, count.into()));
            parser.tokens.expect('>')
        })
        .map(drop)
    }

    /// The type and alignment that a declaration starts with.
    fn element(&mut self) -> Result<(Type, u64), String> {
        let (mut ty, mut alignment, mut is_pointer) = (None, 1, false);
        while let Token::Dotted(word) = self.tokens.peek() {
            self.tokens.at += 1;
            match word {
                "ptr" => is_pointer = true,
                "global" | "shared" | "const" | "local" if is_pointer => {}
                "align" => {
                    let bytes = self.tokens.count()?;
                    if !bytes.is_power_of_two() {
                        return Err(format!("an alignment is a power of two, not {bytes}"));
                    }
                    // After `.ptr`, it is the alignment of what is pointed to.
                    alignment = if is_pointer { alignment } else { bytes.into() };
                }
                _ => {
                    ty = Some(Type::named(word).ok_or_else(|| format!("`.{word}` is not simulated in a declaration"))?)
                }
            }
        }
        let ty = ty.ok_or("a declaration needs a type")?;
        Ok((ty, alignment.max(ty.bytes() as u64)))
    }

    fn external(&mut self) -> Result<(), String> {
        match self.tokens.take() {
            Token::Dotted("func") => self.function(false),
            Token::Dotted("shared") => {
                let (_, alignment) = self.element()?;
                let limit = Space::Shared.capacity();
                if alignment > limit {
                    return Err(format!("a shared array is aligned to {alignment} bytes, and a block has {limit}"));
                }
                let storage = &mut self.module.storage;
                storage.dynamic_shared_alignment = storage.dynamic_shared_alignment.max(alignment);
                let name = self.tokens.name()?;
                self.extent()?;
                self.declare(name, Symbol::DynamicShared)?;
                self.tokens.expect(';')
            }
            other => Err(format!("only functions and shared arrays can be `.extern`, not {other}")),
        }
    }

    /// The number of elements that `[2][3]` gives, or none for `[]`.
    fn extent(&mut self) -> Result<Option<u64>, String> {
        let mut extent = Some(1_u64);
        while self.tokens.eat('[') {
            let length = self.closed(']', |parser| parser.tokens.integer())?;
            extent = extent.zip(length.first()).map(|(extent, &length)| extent.saturating_mul(length as u64));
        }
        Ok(extent)
    }

    fn variables(&mut self, space: Space) -> Result<(), String> {
        let (ty, alignment) = self.element()?;
        self.closed(';', |parser| parser.variable(space, ty, alignment)).map(drop)
    }

    fn variable(&mut self, space: Space, ty: Type, alignment: u64) -> Result<Variable, String> {
        let name = self.tokens.name()?;
        let extent = self.extent()?;
        let mut initial = Vec::new();
        if self.tokens.eat('=') {
            self.initialiser(ty, &mut initial)?;
        }
        let bytes = extent.map_or(initial.len() as u64, |extent| extent.saturating_mul(ty.bytes() as u64));
        let storage = &mut self.module.storage;
        let used = match space {
            Space::Global => storage.global.len() as u64,
            Space::Const => storage.constant.len() as u64,
            Space::Shared | Space::Cluster => storage.static_shared_bytes,
            Space::Local => storage.local_bytes,
            Space::Param => self.param_bytes,
        };
        let address = (space.first_address() + used).next_multiple_of(alignment);
        let start = address - space.first_address();
        let end = start.saturating_add(bytes);
        if end > space.capacity() {
            return Err(format!(
                "with `{name}`, {space} variables take {end} bytes; the limit is {}",
                space.capacity()
            ));
        }
        let room = if matches!(space, Space::Global | Space::Const) { bytes } else { 0 };
        if initial.len() as u64 > room {
            return Err(format!("`{name}` can take {room} bytes of initial values, and has {}", initial.len()));
        }
        match space {
            Space::Global | Space::Const => {
                let image = if space == Space::Global { &mut storage.global } else { &mut storage.constant };
                image.resize(end as usize, 0);
                image[start as usize..][..initial.len()].copy_from_slice(&initial);
            }
            Space::Shared | Space::Cluster => storage.static_shared_bytes = end,
            Space::Local => storage.local_bytes = end,
            Space::Param => self.param_bytes = end,
        }
        let variable = Variable { space, address, bytes };
        self.declare(name, Symbol::Variable(variable))?;
        Ok(variable)
    }

    fn initialiser(&mut self, ty: Type, bytes: &mut Vec<u8>) -> Result<(), String> {
        let is_list = self.tokens.eat('{');
        let mut value = |parser: &mut Self| {
            let bits = match parser.tokens.peek() {
                Token::Name(_) => parser.initial_address()?,
                _ => parser.tokens.constant()?.bits(ty)?,
            };
            bytes.extend(&u128::from(bits).to_le_bytes()[..ty.bytes()]);
            Ok(())
        };
        if is_list { self.closed('}', value).map(drop) } else { value(self) }
    }

    /// `name`, or `generic(name)`, with an offset.
    fn initial_address(&mut self) -> Result<u64, String> {
        let mut name = self.tokens.name()?;
        let is_generic = name == "generic" && self.tokens.eat('(');
        if is_generic {
            name = self.tokens.name()?;
            self.tokens.expect(')')?;
        }
        let Some(&Symbol::Variable(variable)) = self.module.scopes[0].names.get(name) else {
            return Err(format!("`{name}` is no variable of the module"));
        };
        let window = if is_generic { variable.space.window() } else { 0 };
        Ok((window + variable.address).wrapping_add_signed(self.offset()?))
    }

    fn offset(&mut self) -> Result<i64, String> {
        if matches!(self.tokens.peek(), Token::Mark('+' | '-')) { self.tokens.integer() } else { Ok(0) }
    }

    fn open_scope(&mut self) {
        self.module.scopes.push(Scope { parent: Some(self.scope), ..Scope::default() });
        self.scope = self.module.scopes.len() - 1;
    }

    fn params(&mut self, space: Space) -> Result<Vec<Variable>, String> {
        if !self.tokens.eat('(') {
            return Ok(Vec::new());
        }
        self.closed(')', |parser| match parser.tokens.take() {
            Token::Dotted("param") => {
                let (ty, alignment) = parser.element()?;
                parser.variable(space, ty, alignment)
            }
            other => Err(format!("expected `.param`, found {other}")),
        })
    }

    fn function(&mut self, is_entry: bool) -> Result<(), String> {
        self.open_scope();
        self.param_bytes = 0;
        let results = self.params(Space::Local)?;
        let name = self.tokens.name()?;
        let params = self.params(if is_entry { Space::Param } else { Space::Local })?;
        let mut function = Function { name, is_entry, params, results, ..Function::default() };
        while let Token::Dotted(directive) = self.tokens.peek() {
            self.tokens.at += 1;
            match directive {
                "reqntid" => function.bounds.required_threads = Some(self.product()?),
                "maxntid" => function.bounds.max_threads = Some(self.product()?),
                "minnctapersm" | "maxnctapersm" => function.bounds.min_blocks = Some(self.product()?),
                "maxnreg" => function.bounds.max_registers = Some(self.product()?),
                "maxclusterrank" => function.bounds.max_cluster_blocks = Some(self.product()?),
                "reqnctapercluster" => {
                    let extents = self.separated(|parser| parser.tokens.count())?;
                    function.bounds.cluster = Some(std::array::from_fn(|axis| *extents.get(axis).unwrap_or(&1)));
                }
                "noreturn" | "explicitcluster" => {}
                "pragma" => self.pragma()?,
                _ => return Err(format!("unknown directive `.{directive}`")),
            }
        }
        if !self.tokens.eat(';') {
            self.tokens.expect('{')?;
            let start = self.module.statements.len() as u32;
            self.body()?;
            function.body = start..self.module.statements.len() as u32;
            self.module.functions.push(function);
        }
        (self.scope, self.source) = (0, None);
        Ok(())
    }

    fn product(&mut self) -> Result<u64, String> {
        Ok(self.separated(|parser| parser.tokens.count())?.into_iter().map(u64::from).fold(1, u64::saturating_mul))
    }

    fn body(&mut self) -> Result<(), String> {
        let mut outer = Vec::new();
        loop {
            match self.tokens.take() {
                Token::Mark('{') if outer.len() == MAX_DEPTH => {
                    return Err(format!("braces nest over {MAX_DEPTH} deep"));
                }
                Token::Mark('{') => {
                    outer.push(self.scope);
                    self.open_scope();
                }
                Token::Mark('}') => match outer.pop() {
                    Some(scope) => self.scope = scope,
                    None => break,
                },
                Token::Mark(';') => {}
                Token::Mark('@') => {
                    let guard = self.operand(0)?;
                    let opcode = self.tokens.name()?;
                    self.statement(Some(guard), opcode)?;
                }
                Token::Name(name) if self.tokens.eat(':') => self.label(name)?,
                Token::Name(opcode) => self.statement(None, opcode)?,
                Token::Dotted(directive) => self.directive(directive)?,
                other => return Err(format!("expected an instruction, found {other}")),
            }
        }
        self.module.statements.push(Statement { position: self.position(), opcode: "ret", ..Statement::default() });
        Ok(())
    }

    fn label(&mut self, name: &'a str) -> Result<(), String> {
        let symbol = if self.tokens.peek() == Token::Dotted("branchtargets") {
            self.tokens.at += 1;
            Symbol::BranchTargets(self.closed(';', |parser| parser.tokens.name())?)
        } else {
            Symbol::Label(self.module.statements.len() as u32)
        };
        self.declare(name, symbol)
    }

    fn statement(&mut self, guard: Option<Operand<'a>>, opcode: &'a str) -> Result<(), String> {
        let position = self.position();
        let mut modifiers = Vec::new();
        while let Token::Dotted(modifier) = self.tokens.peek() {
            self.tokens.at += 1;
            modifiers.push(modifier);
        }
        let operands = self.closed(';', |parser| {
            if opcode == "call" && parser.tokens.eat('(') {
                parser.closed(')', |parser| parser.operand(1)).map(Operand::List)
            } else {
                parser.operand(0)
            }
        })?;
        let (scope, used_bytes) = (self.scope, self.used_bytes.take());
        self.module.statements.push(Statement { position, scope, guard, opcode, modifiers, operands, used_bytes });
        Ok(())
    }

    fn operand(&mut self, depth: usize) -> Result<Operand<'a>, String> {
        if depth < 2 && self.tokens.eat('[') {
            return self.closed(']', |parser| parser.operand(depth + 1)).map(Operand::Address);
        }
        if depth < 2 && self.tokens.eat('{') {
            return self.closed('}', |parser| parser.operand(depth + 1)).map(Operand::Vector);
        }
        match (self.tokens.peek(), self.tokens.peek_at(1)) {
            (Token::Mark('!'), Token::Name(name)) => {
                self.tokens.at += 2;
                Ok(Operand::Not(name))
            }
            (Token::Name(name), next) if name != "WARP_SZ" => {
                self.tokens.at += 1;
                if self.tokens.eat('|') {
                    return Ok(Operand::Pair(name, self.tokens.name()?));
                }
                let component = if let Token::Dotted(component) = next { Some(component) } else { None };
                self.tokens.at += usize::from(component.is_some());
                Ok(Operand::Name { name, component, offset: self.offset()? })
            }
            _ => self.tokens.constant().map(Operand::Literal),
        }
    }
}
