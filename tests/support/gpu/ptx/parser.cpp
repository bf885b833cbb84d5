#include <cxxabi.h>

#include <algorithm>
#include <memory>
#include <set>
#include <stdexcept>
#include <utility>

#include "support/gpu/ptx/program.h"

namespace support::ptx {
namespace {

using Words = std::vector<std::string>;
using Kind = Instruction::Kind;
constexpr size_t kNowhere = std::string_view::npos;

[[noreturn]] void unknown(std::string_view text) {
  throw std::logic_error("the stand-in does not know this PTX: " + std::string(text));
}

Words words_of(std::string_view text, std::string_view gaps = " \t\n,|(){}[]") {
  Words words;
  for (size_t end = 0, start = 0; (start = text.find_first_not_of(gaps, end)) != kNowhere;) {
    end = text.find_first_of(gaps, start);
    words.emplace_back(text.substr(start, end - start));
  }
  return words;
}

bool has(const Words& words, std::string_view word) { return std::ranges::find(words, word) != words.end(); }

struct Function {
  bool is_kernel;
  std::string name;
  std::string_view header;
  std::string_view body;
};

// Those that have a body.
std::vector<Function> functions_of(std::string_view module) {
  std::vector<Function> functions;
  for (const std::string_view keyword : {".func", ".entry"}) {
    for (size_t start = 0; (start = module.find(keyword, start)) != kNowhere; ++start) {
      const size_t open = module.find_first_of("{;", start);
      if (module[open] == ';') continue;
      size_t end = open;
      for (int depth = 1; depth > 0; depth += module.at(end) == '{' ? 1 : -1) end = module.find_first_of("{}", end + 1);
      const std::string_view header = module.substr(start, open - start);
      const Words words = words_of(header);
      const auto name = std::ranges::find_if(words, [](const std::string& word) { return word.starts_with("_Z"); });
      if (name == words.end()) unknown(header);
      functions.push_back({keyword == ".entry", *name, header, module.substr(open, end - open)});
    }
  }
  return functions;
}

class Parser {
 public:
  Program parse(std::string_view module, std::string_view name) {
    std::vector<Function> functions = functions_of(module);
    std::erase_if(functions,
                  [&](const auto& each) { return each.is_kernel && demangled(each.name).find(name) == kNowhere; });
    if (std::ranges::count(functions, true, &Function::is_kernel) != 1)
      throw std::logic_error("the PTX must have one kernel for " + std::string(name));
    // The block's shared memory is the one dynamic array.
    if (const size_t start = module.find(".extern .shared"); start != kNowhere)
      variables_[words_of(module.substr(start, module.find(';', start) - start)).back()] = {Space::shared, 0, 0};
    program_.thread_index = register_named("%tid.x");
    program_.block_size = register_named("%ntid.x");
    program_.block_index = register_named("%ctaid.x");
    for (const Function& function : functions) declare_parameters(function);
    for (const Function& function : functions) take_body(function);
    for (const auto& [index, label] : jumps_) program_.code[index].target = labels_.at(label);
    program_.start = labels_.at(functions.back().name);
    return std::move(program_);
  }

 private:
  struct Variable {
    Space space;
    int64_t offset;
    int64_t bytes;
  };

  // Of the form ".param .align 8 .b8 name[24]".
  Variable declare(std::string_view text, Space space) {
    const Words words = words_of(text);
    const auto name =
        std::ranges::find_if(words, [](const std::string& word) { return word[0] != '.' && !isdigit(word[0]); });
    const int64_t size = Type(name[-1].substr(1)).bits / 8;
    const int64_t alignment = words[1] == ".align" ? std::stoll(words[2]) : size;
    int64_t& used = space == Space::arguments ? program_.argument_bytes : program_.frame_bytes;
    const Variable variable{space, (used + alignment - 1) / alignment * alignment,
                            size * (name + 1 == words.end() ? 1 : std::stoll(name[1]))};
    used = variable.offset + variable.bytes;
    return variables_[*name] = variable;
  }

  void declare_parameters(const Function& function) {
    const std::string_view header = function.header;
    for (size_t start = 0; (start = header.find(".param", start)) != kNowhere; ++start) {
      parameters_[function.name].push_back(declare(header.substr(start, header.find_first_of(",)", start) - start),
                                                   function.is_kernel ? Space::arguments : Space::frame));
    }
    const Words words = words_of(header);
    if (function.is_kernel) program_.most_threads = std::stoi(*++std::ranges::find(words, ".maxntid"));
  }

  void take_body(const Function& function) {
    function_ = &function;
    labels_[function.name] = std::ssize(program_.code);
    if (function.header.find("func_retval0") != kNowhere) variables_["func_retval0"] = parameters_[function.name][0];
    const std::string_view body = function.body;
    for (size_t start = 0; (start = body.find_first_not_of(" \t\n{}", start)) != kNowhere;) {
      const size_t end = body.find_first_of(body[start] == '$' ? ":" : ";", start);
      const std::string_view text = body.substr(start, end - start);
      start = end + 1;
      if (text.starts_with('$')) {
        labels_[std::string(text)] = std::ssize(program_.code);
      } else if (text.starts_with(".param") || text.starts_with(".local")) {
        declare(text, Space::frame);
      } else if (text.starts_with(".reg")) {
        for (const std::string& word : words_of(text)) declared_.insert(word);
      } else if (!text.starts_with(".pragma")) {
        take_instruction(text);
      }
    }
  }

  int register_named(const std::string& name) {
    const auto [entry, added] = registers_.try_emplace(name, program_.registers);
    program_.registers += added ? 1 : 0;
    return entry->second;
  }

  int constant(uint64_t value) { return program_.constants[value] = register_named(std::to_string(value)); }

  int operand(const std::string& word) {
    if (word.starts_with("0f") || word.starts_with("0d")) return constant(std::stoull(word.substr(2), nullptr, 16));
    if (isdigit(word[0]) || word[0] == '-') return constant(std::stoull(word, nullptr, 0));
    if (variables_.contains(word)) return constant(variables_[word].offset);
    if (word.ends_with(".x")) return registers_.at(word);
    if (word[0] != '%' && !declared_.contains(word)) unknown(word);
    return register_named(function_->name + word);
  }

  // Adds a step of the instruction at hand.
  Instruction& add(Kind kind, const Words& operands = {}) {
    Instruction& step = program_.code.emplace_back(current_);
    current_.counts = false;
    step.kind = kind;
    for (const std::string& word : operands) step.operands.at(step.operand_count++) = operand(word);
    return step;
  }

  void add_compute(const std::string& opcode, const Words& operands) {
    if ((add(Kind::compute, operands).compute = compute_for(opcode)) == nullptr) unknown(current_.text);
  }

  void add_jump(Kind kind, const std::string& label) {
    jumps_.emplace_back(program_.code.size(), label);
    add(kind).operands[0] = kind == Kind::call ? register_named(label) : 0;
  }

  void take_instruction(std::string_view text) {
    Words words = words_of(text);
    current_ = Instruction();
    current_.text = text;
    if (words[0][0] == '@') {
      current_.negated = words[0][1] == '!';
      current_.guard = operand(words[0].substr(current_.negated ? 2 : 1));
      words.erase(words.begin());
    }
    const std::string opcode = words[0];
    words.erase(words.begin());
    const Words parts = words_of(opcode, ".");
    const std::string& name = parts[0];
    current_.type = Type(parts.back());
    current_.space = has(parts, "global")   ? Space::global
                     : has(parts, "shared") ? Space::shared
                     : has(parts, "param")  ? Space::arguments
                     : has(parts, "local")  ? Space::frame
                                            : Space::generic;
    if (name == "ld" || name == "st") return take_access(name == "ld", words);
    if (name == "call") return take_call(words);
    if (name == "bra") return add_jump(Kind::branch, words[0]);
    if (name == "mov" && words.size() == 3) return take_halves(words);
    if (name == "cvta" && current_.space == Space::global) return add_compute("mov.u64", words);
    if (name == "cvta" && !has(parts, "to")) {
      add(Kind::to_generic, words);
    } else if (name == "ret") {
      add(function_->is_kernel ? Kind::exit : Kind::leave).operands[0] = register_named(function_->name);
    } else if (name == "trap") {
      add(Kind::trap);
    } else if (opcode == "bar.sync" && words == Words{"0"}) {
      add(Kind::barrier);
    } else if (opcode == "shfl.sync.bfly.b32") {
      add(Kind::shuffle, words);
    } else if (opcode == "redux.sync.max.u32") {
      add(Kind::largest, words);
    } else if (opcode == "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32" ||
               opcode == "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32") {
      words.push_back(std::to_string(kWholeWarp));
      add(Kind::multiply_matrices, words);
    } else {
      if (name == "cvt") current_.source_type = std::exchange(current_.type, Type(parts[parts.size() - 2]));
      add_compute(opcode, words);
    }
  }

  void take_access(bool loads, Words words) {
    if (loads) std::rotate(words.begin(), words.end() - 1, words.end());
    const Words address = words_of(words[0], "+");
    words[0] = address[0];
    if (variables_.contains(address[0])) current_.space = variables_[address[0]].space;
    add(loads ? Kind::load : Kind::store, words).offset = address.size() > 1 ? std::stoll(address[1]) : 0;
  }

  // "mov {low, high}, whole", or the other way round.
  void take_halves(const Words& words) {
    const std::string half = std::to_string(current_.type.bits / 2);
    if (current_.text.find('{') > current_.text.find(','))
      return add_compute("bfi.b64", {words[0], words[2], words[1], half, half});
    if (words[0] != "_") add_compute("mov.u64", {words[0], words[2]});
    if (words[1] != "_") add_compute("shr.u64", {words[1], words[2], half});
  }

  // "call (result), function, (arguments)". No function calls itself, so each has one place for its parameters.
  void take_call(Words words) {
    const int results = parameters_.contains(words[0]) ? 0 : 1;
    const std::string callee = words[results];
    if (!parameters_.contains(callee)) unknown(current_.text);
    words.erase(words.begin() + results);
    const auto copy = [&](const Variable& from, const Variable& to) {
      Instruction& step = add(Kind::copy_in_frame);
      std::tie(step.offset, step.target, step.bytes) = std::tie(from.offset, to.offset, from.bytes);
    };
    for (size_t i = results; i < words.size(); ++i) copy(variables_.at(words[i]), parameters_[callee].at(i));
    add_jump(Kind::call, callee);
    if (results > 0) copy(parameters_[callee][0], variables_.at(words[0]));
  }

  Program program_;
  const Function* function_ = nullptr;
  Instruction current_;
  std::map<std::string, int> registers_;
  std::set<std::string> declared_;  // by inline assembly, without a percent sign
  std::map<std::string, Variable> variables_;
  std::map<std::string, std::vector<Variable>> parameters_;  // of each function, after any result
  std::map<std::string, int64_t> labels_;
  std::vector<std::pair<size_t, std::string>> jumps_;
};

}  // namespace

Type::Type(std::string_view text) : is_signed(text.starts_with('s')) {
  const size_t digits = text.find_first_of("123456789");
  if (digits != kNowhere) bits = std::stoi(std::string(text.substr(digits)));
}

std::string demangled(const std::string& name) {
  const std::unique_ptr<char, void (*)(void*)> text(abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr),
                                                    std::free);
  return text ? text.get() : name;
}

Program parse(std::string_view module, std::string_view name) { return Parser().parse(module, name); }

}  // namespace support::ptx
