/* Tokens to expressions, with Jinja's precedence. */
#include "core/text/template/builtin.h"
#include "core/text/template/parser.h"

static jinja_node *constant(jinja_parser *parser, jinja_value value) {
    jinja_node *node = jinja_node_make(parser, NODE_CONSTANT, NULL, NULL);
    node->value = value;
    return node;
}

/* Strings side by side are one. */
static jinja_node *parse_constant(jinja_parser *parser) {
    jinja_value value = parser->token->value;
    jinja_advance(parser);
    while (value.kind == JINJA_STRING && parser->token->kind == TOKEN_CONSTANT &&
           parser->token->value.kind == JINJA_STRING) {
        jinja_append(parser->run, &value.text, parser->token->value.text);
        jinja_advance(parser);
    }
    if (value.kind == JINJA_STRING) {
        value.text.buffer = NULL; /* borrowed from now on, or renderings would append in place */
    }
    return constant(parser, value);
}

static jinja_node *parse_collection(jinja_parser *parser, jinja_node_kind kind,
                                    const char *closer) {
    jinja_node *node = jinja_node_make(parser, kind, NULL, NULL);
    for (jinja_node **tail = node->parts; jinja_more_items(parser, closer, !node->parts[0]);) {
        tail = jinja_link(tail, jinja_parse_expression(parser));
        if (kind == NODE_DICT) {
            jinja_expect(parser, ":");
            tail = jinja_link(tail, jinja_parse_expression(parser));
        }
    }
    return node;
}

static jinja_node *parse_primary(jinja_parser *parser) {
    if (parser->token->kind == TOKEN_CONSTANT) {
        return parse_constant(parser);
    }
    if (parser->token->kind == TOKEN_NAME) {
        jinja_text name = jinja_expect_name(parser);
        if (jinja_among(name, "true True false False")) {
            return constant(parser, jinja_boolean(jinja_among(name, "true True")));
        }
        if (jinja_among(name, "none None")) {
            return constant(parser, JINJA_NULL);
        }
        jinja_node *node = jinja_node_make(parser, NODE_NAME, NULL, NULL);
        node->name = name;
        return node;
    }
    if (jinja_accept(parser, "[")) {
        return parse_collection(parser, NODE_LIST, "]");
    }
    if (jinja_accept(parser, "{")) {
        return parse_collection(parser, NODE_DICT, "}");
    }
    if (!jinja_accept(parser, "(")) {
        jinja_unexpected(parser, "an expression");
    }
    jinja_node *node = jinja_sees(parser, ")") ? jinja_node_make(parser, NODE_TUPLE, NULL, NULL)
                                               : jinja_parse_tuple(parser, jinja_parse_expression);
    jinja_expect(parser, ")");
    return node;
}

/* After the opening bracket. */
static jinja_node *parse_arguments(jinja_parser *parser) {
    jinja_node *first = NULL;
    bool named = false;
    for (jinja_node **tail = &first; jinja_more_items(parser, ")", !first);) {
        const jinja_token *token = parser->token;
        jinja_node_kind kind = jinja_sees(parser, "*") ? NODE_SPREAD : NODE_SPREAD_DICT;
        if (token->kind == TOKEN_NAME && jinja_spells(token->next->text, "=")) {
            kind = NODE_KEYWORD;
            named = true;
            jinja_advance(parser);
        } else if (!jinja_sees(parser, "* **")) {
            if (named) {
                jinja_unexpected(parser, "a named argument after a named one");
            }
            tail = jinja_link(tail, jinja_parse_expression(parser));
            continue;
        }
        jinja_advance(parser);
        jinja_node *node = jinja_node_make(parser, kind, jinja_parse_expression(parser), NULL);
        node->name = token->text;
        tail = jinja_link(tail, node);
    }
    return first;
}

static jinja_node *parse_subscript(jinja_parser *parser, jinja_node *object) {
    jinja_node *node = jinja_node_make(parser, NODE_ITEM, object, NULL);
    if (!jinja_sees(parser, ":")) {
        node->parts[1] = jinja_parse_tuple(parser, jinja_parse_expression);
    }
    for (size_t part = 2; part <= 3 && jinja_accept(parser, ":"); part++) {
        node->kind = NODE_SLICE;
        node->parts[part] = jinja_sees(parser, ": ]") ? NULL : jinja_parse_expression(parser);
    }
    jinja_expect(parser, "]");
    return node;
}

static jinja_node *parse_postfix(jinja_parser *parser, jinja_node *node) {
    for (;;) {
        if (jinja_accept(parser, "[")) {
            node = parse_subscript(parser, node);
        } else if (jinja_accept(parser, "(")) {
            node = jinja_node_make(parser, NODE_CALL, node, NULL);
            node->parts[1] = parse_arguments(parser);
        } else if (!jinja_accept(parser, ".")) {
            return node;
        } else if (parser->token->value.kind == JINJA_INTEGER) {
            node = jinja_node_make(parser, NODE_ITEM, node, parse_constant(parser));
        } else {
            node = jinja_node_make(parser, NODE_ATTRIBUTE, node, NULL);
            node->name = jinja_expect_name(parser);
        }
    }
}

jinja_node *jinja_parse_filters(jinja_parser *parser, jinja_node *subject) {
    do {
        subject = jinja_node_make(parser, NODE_FILTER, subject, NULL);
        subject->name = jinja_expect_name(parser);
        subject->builtin = jinja_find_filter(subject->name);
        subject->parts[1] = jinja_accept(parser, "(") ? parse_arguments(parser) : NULL;
    } while (jinja_accept(parser, "|"));
    return subject;
}

static jinja_node *parse_test(jinja_parser *parser, jinja_node *subject) {
    bool negated = jinja_accept(parser, "not");
    jinja_node *node = jinja_node_make(parser, NODE_TEST, subject, NULL);
    node->name = jinja_expect_name(parser);
    node->builtin = jinja_find_builtin(jinja_tests, node->name);
    if (jinja_accept(parser, "(")) {
        node->parts[1] = parse_arguments(parser);
    } else if (parser->token->kind == TOKEN_CONSTANT || jinja_sees(parser, "[ {") ||
               (parser->token->kind == TOKEN_NAME && !jinja_sees(parser, "else or and"))) {
        node->parts[1] = parse_postfix(parser, parse_primary(parser));
    }
    return negated ? jinja_node_make(parser, NODE_NOT, node, NULL) : node;
}

static jinja_node *parse_signed(jinja_parser *parser) {
    if (!jinja_sees(parser, "- +") || !jinja_nest(parser)) {
        return parse_postfix(parser, parse_primary(parser));
    }
    jinja_operator operation = jinja_sees(parser, "-") ? JINJA_SUBTRACT : JINJA_ADD;
    jinja_advance(parser);
    jinja_node *node = jinja_node_make(parser, NODE_SIGN, parse_signed(parser), NULL);
    node->operation = operation;
    parser->nesting--;
    return node;
}

static jinja_node *parse_filtered(jinja_parser *parser) {
    jinja_node *node = parse_signed(parser);
    for (;;) {
        if (jinja_accept(parser, "|")) {
            node = jinja_parse_filters(parser, node);
        } else if (jinja_accept(parser, "is")) {
            node = parse_test(parser, node);
        } else {
            return node;
        }
    }
}

/* From the loosest to the tightest. */
static const char *const levels[] = {"or",       "and", "== != < <= > >= in", "+ -", "~",
                                     "* / // %", "**"};
#define COMPARISONS 2

/* An operator of this level, as a node with no operands yet; NULL if there is none. */
static jinja_node *parse_operator(jinja_parser *parser, size_t level) {
    jinja_operator operation = JINJA_ADD;
    if (level == COMPARISONS && jinja_spells(parser->token->next->text, "in") &&
        jinja_accept(parser, "not")) {
        operation = JINJA_NOT_IN;
    } else if (jinja_sees(parser, levels[level])) {
        while (!jinja_spells(parser->token->text, jinja_operator_symbols[operation])) {
            operation++;
        }
    } else {
        return NULL;
    }
    jinja_advance(parser);
    jinja_node *node = jinja_node_make(parser, NODE_BINARY, NULL, NULL);
    node->operation = operation;
    return node;
}

static jinja_node *parse_level(jinja_parser *parser, size_t level) {
    if (level == SPK_COUNT(levels)) {
        return parse_filtered(parser);
    }
    if (level == COMPARISONS && jinja_accept(parser, "not") && jinja_nest(parser)) {
        jinja_node *operand = parse_level(parser, level);
        parser->nesting--;
        return jinja_node_make(parser, NODE_NOT, operand, NULL);
    }
    jinja_node *left = parse_level(parser, level + 1);
    jinja_node *chain = NULL;
    jinja_node **tail = &chain;
    for (jinja_node *node; (node = parse_operator(parser, level)) != NULL;) {
        node->parts[1] = parse_level(parser, level + 1);
        if (level == COMPARISONS) {
            tail = jinja_link(tail, node);
        } else {
            node->parts[0] = left;
            left = node;
        }
    }
    return chain ? jinja_node_make(parser, NODE_COMPARE, left, chain) : left;
}

static jinja_node *parse_choice(jinja_parser *parser, bool inline_if) {
    if (!jinja_nest(parser)) {
        return &parser->spare;
    }
    jinja_node *node = parse_level(parser, 0);
    while (inline_if && jinja_accept(parser, "if")) {
        node = jinja_node_make(parser, NODE_CHOICE, parse_level(parser, 0), node);
        node->parts[2] = jinja_accept(parser, "else") ? jinja_parse_expression(parser) : NULL;
    }
    parser->nesting--;
    return node;
}

jinja_node *jinja_parse_expression(jinja_parser *parser) {
    return parse_choice(parser, true);
}

jinja_node *jinja_parse_condition(jinja_parser *parser) {
    return parse_choice(parser, false);
}

jinja_node *jinja_parse_tuple(jinja_parser *parser, jinja_node *(*item)(jinja_parser *)) {
    jinja_node *first = item(parser);
    if (!jinja_sees(parser, ",")) {
        return first;
    }
    jinja_node **tail = &first->next;
    while (jinja_accept(parser, ",") && parser->token->kind != TOKEN_CLOSE &&
           !jinja_sees(parser, ") in")) {
        tail = jinja_link(tail, item(parser));
    }
    return jinja_node_make(parser, NODE_TUPLE, first, NULL);
}
