workflow {
    Builder.build()
}
