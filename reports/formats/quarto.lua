-- A Pandoc filter from the report's HTML to Quarto's Markdown.
-- The first pass makes all that came from the HTML inert. Only the second writes Quarto's own syntax.

local stringify = pandoc.utils.stringify
local JOINER, HARD_SPACE = "\u{2060}", "\u{a0}"
local EQUATION_WIDTH = 66 -- characters on a line
local WIDEST_CELL = 45 -- characters; a longer one wraps
local CELL_PADDING = 3
local FIGURE_WIDTH = "98%" -- Word sets a figure in a cell, which has margins
local LOGO_HEIGHT = "1.4cm"

local function raw(text) return pandoc.RawInline("markdown", text) end

-- As pairs, because a table's keys come out in another order on each run.
local function attributes(...) return pandoc.Attr("", {}, { ... }) end

-- Quarto expands shortcodes in spite of backslashes, but not when an invisible joiner parts their braces.
local function inert(text)
  return (text:gsub("{", "{" .. JOINER):gsub("}", JOINER .. "}"))
end

-- Typst would set a run of hyphens as a dash.
local function undashed(text)
  return (text:gsub("%-%-+", function(run) return (run:gsub(".", "%0" .. JOINER)) end))
end

local function words(text) return pandoc.Inlines(inert(text)) end

local function is_ours(image)
  return image.src:match("^figures/[a-z0-9_-]+%.png$") or image.src:match("^quarto/logo%.%l+$")
end

local disarm = {
  Str = function(el) return pandoc.Str(undashed(inert(el.text))) end,
  Code = function(el) return pandoc.Code(inert(el.text:gsub("%s+", " "):gsub("`", "'"))) end,
  CodeBlock = function(el) return pandoc.CodeBlock(inert(el.text)) end,
  Math = function(el) return words(el.text) end,
  RawInline = function() return {} end,
  RawBlock = function() return {} end,
  SoftBreak = pandoc.Space,
  Span = function(el) return el.classes:includes("number") and {} or pandoc.Span(el.content) end,
  Image = function(el) return is_ours(el) and pandoc.Image(el.caption, el.src) or el.caption end,
  Link = function(el)
    local known = el.target:match("^#[a-z0-9_-]+$") or el.target:match("^https?://[%w%-._~/?#=&%%+:]+$")
    return known and pandoc.Link(el.content, el.target) or el.content
  end,
}

-- Equations

local OPERATORS = { ["="] = "=", ["+"] = "+", ["−"] = "-", ["×"] = "\\times" }
local IN_TEXT = { ["\\"] = "\\textbackslash ", ["~"] = "\\textasciitilde ", ["^"] = "\\textasciicircum " }

-- Operators and the numbers after them are maths. All else, such as a column's name, is text.
local function tex_of_text(text)
  local parts, name = pandoc.List(), pandoc.List()
  local function end_name()
    local escaped = table.concat(name, " "):gsub("[\\~^{}$%%&#_]", function(c) return IN_TEXT[c] or "\\" .. c end)
    if #name > 0 then parts:insert("\\text{" .. escaped .. "}") end
    name = pandoc.List()
  end
  for word in text:gsub(HARD_SPACE, " "):gsub(JOINER, ""):gmatch("[^ ]+") do
    local number = word:gsub("−", "-"):match("^%-?%d[%d.,]*$")
    if OPERATORS[word] then
      end_name()
      parts:insert(OPERATORS[word])
    elseif number and #name == 0 then
      parts:insert((number:gsub(",", "{,}")))
    else
      if #name == 0 and #parts > 0 and parts[#parts]:match("%d$") then parts:insert("\\ ") end
      name:insert(word)
    end
  end
  end_name()
  return table.concat(parts, " ")
end

local function tex(inlines)
  local done, text = "", ""
  for _, el in ipairs(inlines) do
    local script = ({ Superscript = "^", Subscript = "_" })[el.t]
    if script then
      done, text = done .. tex_of_text(text) .. script .. "{" .. tex(el.content) .. "}", ""
    else
      text = text .. stringify(el)
    end
  end
  return done .. tex_of_text(text)
end

-- Each term is a span, before which a line may break.
local function equation(inlines)
  local lines, width = pandoc.List({ pandoc.List() }), 0
  for _, el in ipairs(inlines) do
    local length = pandoc.text.len(stringify(el))
    if el.t == "Span" and width + length > EQUATION_WIDTH then
      lines:insert(pandoc.List())
      width = 0
    end
    lines[#lines]:extend(el.t == "Span" and el.content or { el })
    width = width + length
  end
  local body = table.concat(lines:map(tex), " \\\\\n")
  if #lines > 1 then body = "\\begin{gathered}\n" .. body .. "\n\\end{gathered}" end
  return pandoc.Para(pandoc.Math("DisplayMath", "\n" .. body .. "\n"))
end

-- Figures and tables

local function trimmed(inlines)
  while #inlines > 0 and inlines[1].t == "Space" do inlines:remove(1) end
  return inlines
end

-- Quarto numbers a caption itself, so the bold "Figure 1." goes.
local function captioned(id, content, caption, options)
  local inlines = pandoc.utils.blocks_to_inlines(caption.long)
  if inlines[1] and inlines[1].t == "Strong" then inlines:remove(1) end
  return pandoc.Div({ content, pandoc.Para(trimmed(inlines)) }, pandoc.Attr(id, {}, options))
end

local function figure(el)
  if not el.identifier:match("^fig%-[a-z0-9_-]+$") then return el.content .. el.caption.long end
  local content = pandoc.Para(pandoc.utils.blocks_to_inlines(el.content)):walk({
    Image = function(image)
      -- Quarto copies this into a Typst string and a Word attribute.
      local alt = stringify(image.caption):gsub('"', "”"):gsub("\\", "/")
      return pandoc.Image({}, image.src, "", attributes({ "fig-alt", alt }, { "width", FIGURE_WIDTH }))
    end,
  })
  return captioned(el.identifier, content, el.caption, {})
end

-- Each column's share of the page, in percent: room for its cells, and for its heading's longest word.
local function column_widths(simple)
  local widths, total = pandoc.List(), 0
  for j = 1, #simple.aligns do
    local width = 0
    for word in stringify(simple.headers[j] or ""):gmatch("[^ ]+") do
      width = math.max(width, pandoc.text.len(word) + 1)
    end
    for _, row in ipairs(simple.rows) do width = math.max(width, pandoc.text.len(stringify(row[j] or ""))) end
    widths[j] = math.min(width, WIDEST_CELL) + CELL_PADDING
    total = total + widths[j]
  end
  local shares, reached, given = {}, 0, 0
  for j, width in ipairs(widths) do -- rounded so as to add up to 100
    reached = reached + width
    shares[j] = math.floor(100 * reached / total + 0.5) - given
    given = given + shares[j]
  end
  return "[" .. table.concat(shares, ",") .. "]"
end

local function one_line(blocks)
  return { pandoc.Plain(trimmed(pandoc.utils.blocks_to_inlines(blocks):walk({ LineBreak = pandoc.Space }))) }
end

local function pipe_table(aligns, headers, rows)
  local widths = aligns:map(function() return 0 end)
  rows = rows:map(function(row) return pandoc.List(row):map(one_line) end)
  return pandoc.utils.from_simple_table(pandoc.SimpleTable({}, aligns, widths, headers:map(one_line), rows))
end

local function data_table(el)
  for _, body in ipairs(el.bodies) do
    for _, row in ipairs(body.body) do
      for _, cell in ipairs(row.classes:includes("mark") and row.cells or {}) do
        cell.contents = { pandoc.Plain(pandoc.Strong(pandoc.utils.blocks_to_inlines(cell.contents))) }
      end
    end
  end
  local simple = pandoc.utils.to_simple_table(el)
  local aligns = pandoc.List(simple.aligns)
  for j, cell in ipairs(el.head.rows[1] and el.head.rows[1].cells or {}) do
    aligns[j] = cell.classes:includes("num") and "AlignRight" or "AlignLeft"
  end
  local plain = pipe_table(aligns, pandoc.List(simple.headers), pandoc.List(simple.rows))
  if not el.identifier:match("^tbl%-[a-z0-9_-]+$") then return pandoc.Blocks(plain) .. el.caption.long end
  return captioned(el.identifier, plain, el.caption, { ["tbl-colwidths"] = column_widths(simple) })
end

local function key_figures(lists)
  local items = lists:map(function(list) return list.content[1] end)
  local names = items:map(function(item) return { pandoc.Plain(item[1]) } end)
  local function row(without)
    return items:map(function(item)
      return pandoc.Blocks(item[2][1] or {}):walk({ [without] = function() return {} end })
    end)
  end
  local values, intervals = row("Span"), row("Strong")
  return pipe_table(names:map(function() return "AlignLeft" end), names, pandoc.List({ values, intervals }))
end

-- The page

local front = {}

local function div(el)
  local class, first = el.classes[1], el.content[1] or {}
  if class == "byline" then return {} end
  if class == "question" then
    front.subtitle = pandoc.utils.blocks_to_inlines(el.content)
    return {}
  end
  if class == "equation" and first.t == "Para" then return equation(first.content) end
  if class == "key" and first.t == "DefinitionList" then return key_figures(pandoc.List({ table.unpack(el.content) })) end
  if class == "quote" then return pandoc.BlockQuote(el.content) end
  if class == "cautions" then
    return pandoc.Div(el.content, pandoc.Attr("", { "callout-warning" }, { appearance = "minimal" }))
  end
  return el.content
end

local function heading(el)
  if el.level == 1 and not front.title then
    front.title = el.content
    return {}
  end
  local id = el.identifier:match("^sec%-[a-z0-9_-]+$")
  return pandoc.Header(math.max(el.level - 1, 1), trimmed(el.content), id and { id = id } or { class = "unnumbered" })
end

local function link(el)
  local kind = el.target:match("^#(%l+)%-")
  if kind == "fig" or kind == "tbl" or kind == "sec" then return raw("[@" .. el.target:sub(2) .. "]") end
end

local function logo(el)
  if el.src:match("^quarto/") then
    return pandoc.Image({}, el.src, "", attributes({ "fig-alt", "Logo" }, { "height", LOGO_HEIGHT }))
  end
end

-- At the start of a line, a colon would open a div, a caption or a definition.
local function colons(el)
  local before, after = el.text:match("^(%a*):(.*)")
  if before == "" or before == "Table" or before == "table" then
    return { pandoc.Str(before), raw("\\:"), pandoc.Str(after) }
  end
end

local function yaml_text(inlines)
  local text = stringify(inlines):gsub("[!-/:-@[-`{-~]", function(c) return c:match("[,;?]") or "\\" .. c end)
  return pandoc.json.encode(text)
end

local function front_matter(meta)
  local lines = pandoc.List({ "---" })
  for _, key in ipairs({ "title", "subtitle" }) do
    if front[key] then lines:insert(key .. ": " .. yaml_text(front[key])) end
  end
  if meta.author then
    lines:insert("author:")
    for _, name in ipairs(pandoc.utils.type(meta.author) == "List" and meta.author or { meta.author }) do
      lines:insert("  - name: {literal: " .. yaml_text(name) .. "}")
    end
  end
  local settings <close> = assert(io.open("settings.yml"))
  lines:insert(settings:read("a") .. "---\n\n")
  return pandoc.RawBlock("markdown", table.concat(lines, "\n"))
end

function Pandoc(doc)
  doc = doc:walk(disarm)
  local blocks = doc.blocks
    :walk({ Div = div, Header = heading })
    :walk({ Span = function(el) return el.content end, Link = link, Image = logo })
    :walk({ Figure = figure, Table = data_table })
    :walk({ Str = colons })
  blocks:insert(1, front_matter(doc.meta))
  return pandoc.Pandoc(blocks)
end
