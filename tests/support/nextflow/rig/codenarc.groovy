// The rules that `make lint` holds all Groovy to. Any violation fails it.
ruleset {
    ruleset('rulesets/basic.xml')
    ruleset('rulesets/braces.xml')
    ruleset('rulesets/concurrency.xml') {
        exclude 'SynchronizedMethod'  // nobody outside a plugin can take its classes' locks
    }
    ruleset('rulesets/imports.xml') {
        MisorderedStaticImports(comesBefore: false)
    }
    ruleset('rulesets/unused.xml') {
        exclude 'UnusedMethodParameter'  // Nextflow's interfaces dictate them
    }

    LineLength(length: 110)
    NoTabCharacter
    TrailingWhitespace
    FileEndsWithoutNewline
    ConsecutiveBlankLines
    ClassName
    MethodName
    MissingNewInThrowStatement
    GStringAsMapKey
    UnnecessaryBooleanExpression
    UnnecessaryCatchBlock
    UnnecessaryElseStatement
    UnnecessaryIfStatement
    UnnecessaryPublicModifier
    UnnecessarySelfAssignment
    UnnecessarySemicolon
    UnnecessaryTernaryExpression
}
