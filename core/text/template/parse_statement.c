/* Tokens to statements, and the checks on the finished tree. */
#include "core/text/template/parser.h"

#include <string.h>

static jinja_node *parse_statement(jinja_parser *parser);

static void expect_close(jinja_parser *parser) {
    if (parser->token->kind != TOKEN_CLOSE) {
        jinja_unexpected(parser, "the end of the tag");
    }
    jinja_advance(parser);
}

/* Statements up to the end, or up to a tag named in `ends`, whose name is then the next token. */
static jinja_node *parse_statements(jinja_parser *parser, const char *ends) {
    jinja_node *first = NULL;
    jinja_node **tail = &first;
    while (parser->token->kind != TOKEN_END && parser->run->status == SPK_OK) {
        const jinja_token *token = parser->token;
        jinja_advance(parser);
        if (token->kind == TOKEN_OPEN_TAG && jinja_sees(parser, ends)) {
            break;
        }
        jinja_node *node = NULL;
        if (token->kind == TOKEN_DATA) {
            jinja_node *text = jinja_node_make(parser, NODE_CONSTANT, NULL, NULL);
            text->value = token->value;
            node = jinja_node_make(parser, NODE_PRINT, text, NULL);
        } else {
            node = token->kind == TOKEN_OPEN_TAG
                       ? parse_statement(parser)
                       : jinja_node_make(parser, NODE_PRINT,
                                         jinja_parse_tuple(parser, jinja_parse_expression), NULL);
            expect_close(parser);
        }
        node->line = token->line;
        tail = jinja_link(tail, node);
    }
    return first;
}

/* The rest of an opening tag, and its block. The first of `ends` closes it; if that is the only
 * one, it is taken. */
static jinja_node *parse_block(jinja_parser *parser, const char *ends) {
    uint32_t line = parser->run->line;
    jinja_accept(parser, ":");
    expect_close(parser);
    if (!jinja_nest(parser)) {
        return NULL;
    }
    jinja_node *body = parse_statements(parser, ends);
    parser->nesting--;
    if (parser->token->kind == TOKEN_END) {
        parser->run->line = line;
        jinja_fail(parser->run, "this block is never closed with '%.*s'", (int)strcspn(ends, " "),
                   ends);
    }
    if (!strchr(ends, ' ')) {
        jinja_advance(parser);
    }
    return body;
}

/* A block whose text becomes a value, and from which `break` cannot reach a loop. */
static jinja_node *parse_function_block(jinja_parser *parser, const char *end) {
    bool in_loop = parser->in_loop;
    parser->in_loop = false;
    jinja_node *body = parse_block(parser, end);
    parser->in_loop = in_loop;
    return body;
}

static jinja_node *parse_target(jinja_parser *parser) {
    if (jinja_accept(parser, "(") && jinja_nest(parser)) {
        jinja_node *inner = jinja_parse_tuple(parser, parse_target);
        jinja_expect(parser, ")");
        parser->nesting--;
        return inner;
    }
    if (jinja_sees(parser, "true True false False none None")) {
        jinja_unexpected(parser, "a name to assign to");
    }
    jinja_node *node = jinja_node_make(parser, NODE_NAME, NULL, NULL);
    node->name = jinja_expect_name(parser);
    if (jinja_accept(parser, ".")) {
        node = jinja_node_make(parser, NODE_ATTRIBUTE, node, NULL);
        node->name = jinja_expect_name(parser);
    }
    return node;
}

static jinja_node *parse_if(jinja_parser *parser) {
    jinja_node *node = jinja_node_make(parser, NODE_IF, NULL, NULL);
    jinja_node **tail = node->parts;
    do {
        jinja_node *condition = jinja_parse_tuple(parser, jinja_parse_condition);
        jinja_node *body = parse_block(parser, "endif elif else");
        tail = jinja_link(tail, jinja_node_make(parser, NODE_BRANCH, condition, body));
    } while (jinja_accept(parser, "elif"));
    if (jinja_accept(parser, "else")) {
        *tail = jinja_node_make(parser, NODE_BRANCH, NULL, parse_block(parser, "endif"));
    } else {
        jinja_expect(parser, "endif");
    }
    return node;
}

static jinja_node *parse_for(jinja_parser *parser) {
    jinja_node *node =
        jinja_node_make(parser, NODE_FOR, jinja_parse_tuple(parser, parse_target), NULL);
    jinja_expect(parser, "in");
    node->parts[1] = jinja_parse_tuple(parser, jinja_parse_condition);
    node->parts[2] = jinja_accept(parser, "if") ? jinja_parse_expression(parser) : NULL;
    node->recursive = jinja_accept(parser, "recursive");
    bool in_loop = parser->in_loop;
    parser->in_loop = true;
    node->parts[3] = parse_block(parser, "endfor else");
    parser->in_loop = in_loop;
    if (jinja_accept(parser, "else")) {
        node->parts[4] = parse_block(parser, "endfor");
    } else {
        jinja_expect(parser, "endfor");
    }
    return node;
}

static jinja_node *parse_capture(jinja_parser *parser, bool filtered, const char *end) {
    jinja_node *filter = filtered ? jinja_parse_filters(parser, NULL) : NULL;
    return jinja_node_make(parser, NODE_CAPTURE, parse_function_block(parser, end), filter);
}

static jinja_node *parse_set(jinja_parser *parser) {
    jinja_node *target = jinja_parse_tuple(parser, parse_target);
    jinja_node *value = jinja_accept(parser, "=")
                            ? jinja_parse_tuple(parser, jinja_parse_expression)
                            : parse_capture(parser, jinja_accept(parser, "|"), "endset");
    return jinja_node_make(parser, NODE_SET, target, value);
}

/* After the opening bracket. */
static jinja_node *parse_parameters(jinja_parser *parser) {
    jinja_node *first = NULL;
    for (jinja_node **tail = &first; jinja_more_items(parser, ")", !first);) {
        jinja_node *node = jinja_node_make(parser, NODE_KEYWORD, NULL, NULL);
        node->name = jinja_expect_name(parser);
        node->parts[0] = jinja_accept(parser, "=") ? jinja_parse_expression(parser) : NULL;
        tail = jinja_link(tail, node);
    }
    return first;
}

static jinja_node *parse_macro(jinja_parser *parser) {
    jinja_node *node = jinja_node_make(parser, NODE_MACRO, NULL, NULL);
    node->name = jinja_expect_name(parser);
    jinja_expect(parser, "(");
    node->parts[0] = parse_parameters(parser);
    node->parts[1] = parse_function_block(parser, "endmacro");
    return node;
}

static jinja_node *parse_call(jinja_parser *parser) {
    jinja_node *caller = jinja_node_make(parser, NODE_MACRO, NULL, NULL);
    caller->name = jinja_borrow("caller");
    caller->parts[0] = jinja_accept(parser, "(") ? parse_parameters(parser) : NULL;
    jinja_node *call = jinja_parse_expression(parser);
    if (call->kind != NODE_CALL) {
        jinja_fail(parser->run, "'call' must be followed by a call of a macro");
    }
    caller->parts[1] = parse_function_block(parser, "endcall");
    return jinja_node_make(parser, NODE_CALL_BLOCK, call, caller);
}

static jinja_node *parse_with(jinja_parser *parser) {
    jinja_node *first = NULL;
    jinja_node **tail = &first;
    while (parser->token->kind != TOKEN_CLOSE && (!first || jinja_accept(parser, ","))) {
        jinja_node *target = parse_target(parser);
        jinja_expect(parser, "=");
        tail = jinja_link(
            tail, jinja_node_make(parser, NODE_SET, target, jinja_parse_expression(parser)));
    }
    return jinja_node_make(parser, NODE_WITH, first, parse_block(parser, "endwith"));
}

static jinja_node *parse_filter(jinja_parser *parser) {
    return jinja_node_make(parser, NODE_PRINT, parse_capture(parser, true, "endfilter"), NULL);
}

/* It marks the assistant's words for training. Here all that it does is to open a scope. */
static jinja_node *parse_generation(jinja_parser *parser) {
    return jinja_node_make(parser, NODE_WITH, NULL, parse_function_block(parser, "endgeneration"));
}

static jinja_node *parse_statement(jinja_parser *parser) {
    static const struct {
        const char *name;
        jinja_node *(*parse)(jinja_parser *parser);
    } tags[] = {
        {"if", parse_if},         {"for", parse_for},
        {"set", parse_set},       {"macro", parse_macro},
        {"call", parse_call},     {"with", parse_with},
        {"filter", parse_filter}, {"generation", parse_generation},
    };
    jinja_text name = jinja_expect_name(parser);
    for (size_t index = 0; index < SPK_COUNT(tags); index++) {
        if (jinja_spells(name, tags[index].name)) {
            return tags[index].parse(parser);
        }
    }
    if (!jinja_among(name, "break continue")) {
        jinja_fail(parser->run, "the tag '%.*s' is unknown, or out of place", JINJA_SHOW(name));
    } else if (!parser->in_loop) {
        jinja_fail(parser->run, "'%.*s' is not directly inside a loop", JINJA_SHOW(name));
    }
    return jinja_node_make(parser, jinja_spells(name, "break") ? NODE_BREAK : NODE_CONTINUE, NULL,
                           NULL);
}

bool jinja_tree_has(const jinja_node *list, jinja_node_kind kind, const char *text) {
    for (const jinja_node *node = list; node; node = node->next) {
        jinja_text own = node->value.kind == JINJA_STRING ? node->value.text : node->name;
        if (node->kind == kind && jinja_spells(own, text)) {
            return true;
        }
        for (size_t part = 0; part < JINJA_PARTS; part++) {
            if (jinja_tree_has(node->parts[part], kind, text)) {
                return true;
            }
        }
    }
    return false;
}

/* Bounds the tree's depth, which a long chain of operators adds to without any nesting. As in
 * Jinja, an unknown filter or test under a condition fails only when it is reached. */
static void check(jinja_run *run, jinja_node *list, bool conditional) {
    for (jinja_node *node = list; node && jinja_enter(run); node = node->next) {
        run->line = node->line;
        if ((node->kind == NODE_FILTER || node->kind == NODE_TEST) && !node->builtin &&
            !conditional) {
            jinja_fail(run, "there is no %s named '%.*s'",
                       node->kind == NODE_TEST ? "test" : "filter", JINJA_SHOW(node->name));
        }
        for (size_t part = 0; part < JINJA_PARTS; part++) {
            check(run, node->parts[part],
                  conditional || node->kind == NODE_IF || node->kind == NODE_CHOICE);
        }
        if (node->kind == NODE_MACRO && run->status == SPK_OK) {
            node->takes_varargs = jinja_tree_has(node->parts[1], NODE_NAME, "varargs");
            node->takes_kwargs = jinja_tree_has(node->parts[1], NODE_NAME, "kwargs");
        }
        jinja_leave(run);
    }
}

jinja_node *jinja_parse(jinja_run *run, const jinja_token *tokens) {
    jinja_parser parser = {.run = run, .token = tokens};
    jinja_node *statements = parse_statements(&parser, "");
    check(run, statements, false);
    return run->status == SPK_OK ? statements : NULL;
}
