parameters: {z: null}
